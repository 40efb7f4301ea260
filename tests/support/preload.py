"""Imported once by the server from which `driver.Flow` forks."""

import gc

import filelock  # noqa: F401
import genai_prices
import jsonschema_rs  # noqa: F401
import networkx  # noqa: F401
import pytest  # noqa: F401  (each child imports the parent's main module again)

import flowengine.api
import flowengine.bindings.command
import flowengine.bindings.python
import flowengine.cli.running
import flowengine.compiler.given_inputs
import flowengine.compiler.references
import flowengine.providers.anthropic
from flowengine.bindings.python_signature import Signature
from flowengine.spec.steps import STEP_KINDS
from flowengine.spec.tools import TOOL_KINDS
from flowengine.spec.workflow import WorkflowSpec

genai_prices.calc_price(genai_prices.Usage(), "claude-sonnet-4-6", provider_id="anthropic")
for model in (WorkflowSpec, *STEP_KINDS.values(), *TOOL_KINDS.values()):
    model.model_rebuild()
Signature(flowengine.api.load)  # The first one compiles the docstring parsers' patterns.
gc.freeze()  # Else a child's collections copy every page.
