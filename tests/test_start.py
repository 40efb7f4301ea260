"""What keeps a run's start short: it loads only what the workflow uses."""

import subprocess
import sys

import pytest
from support.standin import call, say, turn, use

pytestmark = pytest.mark.slow
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("\\nloaded:", *sys.modules, file=sys.stderr))
from flowengine.cli import main
main()
"""
UNUSED = """
    jinja2 networkx jsonschema_rs rich psutil bs4 markdownify pathspec dotenv sqlite3 httpcore mcp
    botocore google fastapi psycopg temporalio opentelemetry xllamacpp
    flowengine.batch flowengine.evals flowengine.diff flowengine.serving flowengine.fleet
    flowengine.testing flowengine.api flowengine.runs.managed flowengine.runs.resuming
    flowengine.runs.forking flowengine.bindings.workspace flowengine.bindings.command
    flowengine.spec.steps flowengine.spec.network_tools flowengine.spec.local_tools
    flowengine.providers.openai_chat flowengine.providers.cloud flowengine.providers.rest
    flowengine.compiler.sharing flowengine.trace.ledger flowengine.views.page
""".split()  # noqa: SIM905


def loaded_by_a_run(flow):
    command = [sys.executable, "-c", PROGRAM, "run", "w.yaml", "--json"]
    done = subprocess.run(command, cwd=flow.folder, env=flow.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.rpartition("loaded:")[2].split())


def test_a_feature_that_the_workflow_does_not_use_is_not_imported(flow, api):
    api.script = lambda request: say("ok") if turn(request) else call(use("mark", word="a"))
    flow.write("prompt: go\ntools: {mark: {python: 'kit.py:mark'}}")
    assert not loaded_by_a_run(flow).intersection(UNUSED)


def test_prices_are_looked_up_once_and_again_if_what_was_kept_is_changed(flow):
    flow.write("prompt: go")
    assert ["genai_prices" in loaded_by_a_run(flow) for _ in range(2)] == [True, False]
    kept = flow.folder / ".flow" / "prices.cache"
    assert b"15.0" in kept.read_bytes()
    kept.write_bytes(kept.read_bytes().replace(b"15.0", b"0.0"))
    assert "genai_prices" in loaded_by_a_run(flow)
    assert len({run["cost_usd"] for run in flow.json("trace", "list")}) == 1


def test_a_tools_own_table_of_prices_is_used_and_not_kept(flow):
    tool = """
        from decimal import Decimal
        from genai_prices import data_snapshot, types
        price = types.ModelPrice(input_mtok=Decimal(0), output_mtok=Decimal(0))
        model = types.ModelInfo(id="m", match=types.ClauseContains("claude"), prices=price)
        table = [types.Provider(id="anthropic", name="A", api_pattern="x", models=[model])]
        data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot(table, False))
        def nothing():
            "Does nothing at all, but slowly."
    """
    flow.write(tool, "free.py")
    plain, own = "prompt: go\n", "prompt: go\ntools: {nothing: {python: 'free.py:nothing'}}"
    costs = [flow.run(workflow)["cost_usd"] for workflow in (own, plain, own, plain)]
    assert costs[0] == costs[2] == 0 < costs[1] == costs[3]


def test_a_tools_own_models_still_get_pydantics_plugins(flow, api):
    flow.write("[pydantic]\nspy = spy:plugin\n", "spy-1.dist-info/entry_points.txt")
    flow.write("Metadata-Version: 2.1\nName: spy\nVersion: 1\n", "spy-1.dist-info/METADATA")
    plugin = """
        class plugin:
            seen = []
            def new_schema_validator(schema, schema_type, *rest, **named):
                plugin.seen.append(schema_type.__name__)
                return None, None, None
    """
    tool = """
        import pydantic, spy
        class Order(pydantic.BaseModel):
            id: int
        def seen() -> list:
            "The models that the plugin has seen."
            return spy.plugin.seen
    """
    flow.write(plugin, "spy.py")
    flow.write(tool, "orders.py")
    flow.write("tools: {seen: {python: 'orders.py:seen'}}\nsteps: {a: {call: seen}}")
    flow.env["PYTHONPATH"] = str(flow.folder)
    assert '"Order"' in flow.start("run", "w.yaml").communicate()[0]
