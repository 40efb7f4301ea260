"""Imported once by the server from which `driver.Flow` forks."""

import filelock  # noqa: F401
import genai_prices
import jsonschema_rs  # noqa: F401
import networkx  # noqa: F401
import pytest  # noqa: F401  (each child imports the parent's main module again)

import flowengine.api
import flowengine.cli.running
import flowengine.compiler.references
import flowengine.providers.anthropic
from flowengine.spec.tools import TOOL_KINDS
from flowengine.spec.workflow import STEP_KINDS, WorkflowSpec

genai_prices.calc_price(genai_prices.Usage(), "claude-sonnet-4-6", provider_id="anthropic")
for model in (WorkflowSpec, *STEP_KINDS.values(), *TOOL_KINDS.values()):
    model.model_rebuild()
assert flowengine.api
