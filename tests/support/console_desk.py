"""A support desk for the console: its workflows, its tokens, and a model that plays along."""

import pytest

from support.driver import Flow, wait_for
from support.served import Served
from support.standin import Error, StandIn, call, results, say, text, use, words

ROLES = {
    "support-lead": "[run, read, decide]",
    "night-shift": "[read, decide]",
    "auditor": "[read]",
    "shop": "[run]",
    "pager": "[decide]",
}
ORDER = 9007199254740993  # which JavaScript would round
HOSTILE = '<img src=x onerror="alert(1)"></script><b>bold</b> \u202eevil'

TOOLS = f'''
    from kit import mark

    def get_order(customer: str) -> dict:
        """Look up the customer's last order."""
        return {{"order": {ORDER}, "status": "lost in transit", "total": 64.5, "note": "PRIVATE"}}

    def refund(customer: str, order: int, amount: float, reason: str, notify: bool = True) -> str:
        """Pay money back."""
        return mark(f"{{customer}}/{{order}}/{{amount:g}}")
'''
WORKFLOWS = {
    "support": """
        description: Answers customers about their orders, and refunds what went wrong.
        inputs:
          customer: {type: string, description: The customer who is signed in.}
        system: You are the PRIVATE support agent of a food-delivery shop.
        max_tokens: 1000
        tools:
          get_order:
            python: desk_tools.py:get_order
            with: {customer: "{{ inputs.customer }}"}
          refund:
            python: desk_tools.py:refund
            with: {customer: "{{ inputs.customer }}"}
            approval: required
        quotas:
          customer: {per: day, by: "{{ inputs.customer }}", cost_budget: 0.05}
          company: {per: month, token_budget: 2000000}
    """,
    "notice": """
        description: Drafts a notice to customers, and asks a person before it goes out.
        inputs:
          topic: {type: string, description: What the notice is about.}
          region: {enum: [north, south, everywhere], default: everywhere}
          days: {type: integer, default: 3, maximum: 9, description: How long it stays up.}
          urgent: {type: boolean, default: false}
          towns: {type: array, items: {type: string}, default: []}
          extra: {type: object, default: {}}
        steps:
          draft: {prompt: "Draft a notice about {{ inputs.topic }}."}
          channel: {ask: Where should this notice go?, choices: [Email, App banner], needs: [draft]}
          signature: {ask: Who signs it?, needs: [channel]}
        result: {channel: "{{ steps.channel.output }}", by: "{{ steps.signature.output }}"}
    """,
    "restock": """
        description: Checks each shelf, and orders what is missing.
        inputs:
          depot: {type: string}
          shelves: {type: integer, default: 3}
        tools:
          block: {python: kit.py:block}
          mark: {python: kit.py:mark}
          pad: {python: kit.py:pad}
        steps:
          count:
            for_each: "{{ range(inputs.shelves) | list }}"
            call: pad
            with: {size: 3000, tag: "shelf {{ item }}"}
          order: {call: block, with: {word: "{{ inputs.depot }}"}, needs: [count]}
          report: {call: mark, with: {word: "{{ inputs.depot }}-done"}, needs: [order]}
    """,
}


def token(name):
    return f"token-of-{name}-0123456789"


def script(request):
    if done := results(request):
        if "lost in transit" not in str(done):
            refused = done[0].get("is_error")
            return say("I could not refund that." if refused else "Your refund is on its way.")
        reason = HOSTILE if "<img" in str(request["messages"]) else "The order was lost in transit."
        asked = use("refund", order=ORDER, amount=64.5, reason=reason)
        return call(text("I am sorry: it was lost on its way. I will refund it in full."), asked)
    said = words(request["messages"][-1]["content"])
    if said.startswith("Draft"):
        return say("Deliveries may be up to an hour late this week. We are sorry for the wait.")
    if "never arrived" in said:
        return call(use("get_order"))
    if "story" in said:
        return say("Once upon a time, a courier set out with two pizzas and", fault="stall")
    if "fail" in said:
        return Error(400, "invalid_request_error", "PRIVATE cause")
    return say(f"You asked: {said}")


def write_desk(flow):
    """Gives the workflows' files. `--tokens tokens.yaml` has a token for each of ROLES."""
    variables = {name: name.upper().replace("-", "_") for name in ROLES}
    entries = (f"{name}: {{env: {variables[name]}, may: {may}}}" for name, may in ROLES.items())
    flow.write("\n".join(entries), "tokens.yaml", head="")
    flow.env |= {variable: token(name) for name, variable in variables.items()}
    flow.write(TOOLS, "desk_tools.py")
    flow.api.script = script
    return [flow.write(source, f"{name}.yaml").name for name, source in WORKFLOWS.items()]


def start(server, workflow, message=None, caller="support-lead", wait=30, **inputs):
    """The id of a new run."""
    body = {"inputs": inputs} | ({} if message is None else {"message": message})
    response = server.post(
        f"/workflows/{workflow}/runs?wait={wait}", json=body, headers=auth(caller)
    )
    assert response.status_code == 202, response.text
    return response.json()["run"]


def auth(caller):
    return {"Authorization": f"Bearer {token(caller)}"}


def lose_a_call(flow, depot):
    """The id of a run whose process was killed in a tool call. `flow resume` finds it in doubt."""
    process = flow.start("run", "restock.yaml", "-i", f"depot={depot}")
    wait_for(lambda: depot in flow.effects())
    process.kill()
    process.wait()
    return flow.json("trace", "list")[0]["run"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with StandIn(script) as api:
        flow = Flow(tmp_path_factory.mktemp("desk"), api)
        server = Served(flow, *write_desk(flow), "--tokens", "tokens.yaml")
        server.flow = flow
        yield server
        flow.close()
        assert "Traceback" not in server.log, server.log
