"""`start` and `handoffs`."""

import json

import pytest
from support.openai_standin import chat_calls, function_call, message, response
from support.providers import run, server  # noqa: F401
from support.standin import call, results, say, text, thinking, use, words

import flowengine

DESK = """
    start: triage
    tools:
      mark: {python: kit.py:mark}
      pay: {python: kit.py:mark, approval: required}
    agents:
      triage: {description: Routes., system: You route., tools: [mark], handoffs: [billing, legal]}
      billing:
        description: Refunds.
        system: You bill.
        model: claude-haiku-4-5
        tools: [pay]
        handoffs: [triage]
      legal: {description: Contracts., system: You advise., max_tokens: 50}
    prompt: My order was COLD.
    max_tokens: 700
"""


def seen(api):
    return [(words(r["system"]), r["model"][7:12], r["max_tokens"]) for r in api.requests]


def test_the_next_agent_has_the_conversation_with_its_own_prompt_tools_and_model(flow, api):
    api.play(
        call(thinking(), text("One moment."), use("transfer_to_billing"), use("mark", word="m")),
        call(thinking(), use("pay", word="p")),
        say("Refunded."),
        call(thinking(), use("transfer_to_triage")),
        say("Bye."),
    )
    flow.run(DESK, exit=4)
    assert flow.json("resume", "last", "--approve")["output"] == "Refunded."
    done = flow.json("resume", "last", "--say", "Thanks")
    routes, bills = ("You route.", "sonne", 700), ("You bill.", "haiku", 700)
    assert seen(api) == [routes, bills, bills, bills, routes] and flow.effects() == ["m", "p"]
    names = [[tool["name"] for tool in request["tools"]] for request in api.requests[:2]]
    assert names == [
        ["mark", "transfer_to_billing", "transfer_to_legal"],
        ["pay", "transfer_to_triage"],
    ]
    assert "Refunds." in api.requests[0]["tools"][1]["description"]
    kept = [json.dumps(request["messages"]).count('"signature"') for request in api.requests]
    assert kept == [0, 0, 1, 1, 0] and "One moment." in json.dumps(api.requests[4])
    assert [event["to"] for event in flow.events(done, "handed_off")] == ["billing", "triage"]

    rebuilt = flow.json("trace", "show", "last", "--at", "main/turn5")["request"]["messages"]
    assert rebuilt == api.requests[4]["messages"]
    assert flow.json("replay", "last", "--workflow", "w.yaml")["output"] == "Bye."
    assert (flow.json("fork", "last")["output"], api.calls) == ("Bye.", 5)


def test_the_first_of_two_transfers_counts(flow, api):
    api.play(call(use("transfer_to_legal"), use("transfer_to_billing")), say("ok"))
    flow.run(DESK)
    assert seen(api)[1] == ("You advise.", "sonne", 50)
    assert [result.get("is_error") for result in results(api.requests[1])] == [None, True]


def test_max_turns_ends_a_cycle(flow, api):
    api.script = lambda request: call(use(request["tools"][1]["name"]))
    stopped = flow.run(DESK + "    stop: {max_turns: 5}", exit=3)
    assert (stopped["reason"], api.calls) == ("max_turns", 5)


def test_a_step_hands_off_and_any_agent_answers_in_its_output(flow, api):
    api.play(call(use("transfer_to_expert")), say("no JSON"), say('{"n": 4}'))
    done = flow.run("""
        agents: {expert: {description: Counts., system: "Count {{ steps.first.output }}."}}
        steps:
          ask:
            prompt: go
            handoffs: expert
            output: {type: object, properties: {n: {type: integer}}}
          first: {set: sheep}
        result: "{{ steps.ask.output.n }}"
    """)
    assert (done["output"], words(api.requests[1]["system"])) == (4, "Count sheep.")


def test_a_long_conversation_is_summarized_after_a_hand_off(flow, api):
    def script(request):
        if "summary" in words(request["messages"][-1]["content"]).lower()[:200]:
            return say("So far so good.")
        if not request.get("system"):
            return call(use("transfer_to_worker"))
        return say("ok") if api.calls > 7 else call(use("pad", size=1500, tag=str(api.calls)))

    api.script = script
    done = flow.run("""
        prompt: go
        handoffs: [worker]
        tools: {pad: {python: kit.py:pad}}
        agents: {worker: {description: Works., system: Work., tools: [pad], context: {limit: 1800}}}
    """)
    assert flow.events(done, "context_full") and words(api.requests[-1]["system"]) == "Work."
    assert flow.json("replay", "last")["output"] == "ok"


def test_it_crosses_all_three_wire_protocols(run, server, api):  # noqa: F811
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
    server.play(
        response(reasoning, function_call("transfer_to_chat", "{}")),
        chat_calls("transfer_to_claude"),
        response(message("ok")),
    )
    api.play(call(thinking(), use("transfer_to_first")))
    result = run("""
        prompt: go
        start: first
        agents:
          first: {description: First., model: resp/m, handoffs: [chat]}
          chat: {description: Second., handoffs: [claude]}
          claude: {description: Third., model: claude-sonnet-4-6, handoffs: [first]}
    """)
    assert result.output == "ok" and not api.refused
    assert "SEALED" not in json.dumps([*server.requests, *api.requests])
    assert json.dumps(server.requests[-1]).count("function_call_output") == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("start: triag\nagents: {triage: {}}", "w.yaml:2:8: error: unknown agent `triag`"),
        ("handoffs: [bill]\nagents: {billing: {}}", "did you mean `billing`?"),
        ("start: a\nagents: {a: {handoffs: [a]}}", "hands off to itself"),
        ("start: a\nhandoffs: [a]\nagents: {a: {}}", "each agent lists its own"),
        ("handoffs: [a]\nagents: {a: {stop: {cost_budget: 1}}}", "move `stop` to the top"),
        ("handoffs: [a]\nagents: {a: {output: {type: object}}}", "the `output` of the first"),
        ("handoffs: [a b]\nagents: {a b: {}}", "the APIs refuse `transfer_to_a b`"),
        ("handoffs: [a]\nagents: {a: {tools: [nobody]}}", "unknown tool `nobody`"),
        ("handoffs: [a]\nagents: {a: {model: openai/new}}\nstop: {cost_budget: 1}", "is unknown"),
        ("tools: {t: {agent: a}}\nagents: {a: {handoffs: [b]}, b: {tools: [t]}}", "in a cycle"),
    ],
)
def test_a_wrong_team_is_refused(flow, text, said):
    assert said in flow.refuses(f"{text}\nprompt: go")


def test_the_worst_case_is_at_the_dearest_agents_price(flow):
    def cost(team):
        flow.write(f"prompt: go\nstop: {{token_budget: 1000}}\n{team}")
        return flow.json("validate", "w.yaml")["files"][0]["worst_case"]["cost_usd"]

    assert cost("handoffs: [a]\nagents: {a: {model: claude-opus-4-8}}") > cost("")


def test_a_case_fails_on_other_hand_offs_or_blocks(flow):
    flow.write(DESK)
    case = "{script: [handoff: legal, ok], expect: {handoffs: [billing], blocked: input}}"
    flow.write(f"cases: {{a: {case}}}", "w.test.yaml", head="")
    said = flow("test", exit=1).stdout
    assert 'were to ["legal"], not ["billing"]' in said and 'blocked [], not ["input"]' in said
    flow.write("cases: {a: {script: [handoff: legl]}}", "w.test.yaml", head="")
    assert "did you mean `legal`?" in flow("test", exit=2).stderr


@pytest.mark.parametrize(
    ("size", "model", "budget"),
    [
        (9000, "claude-haiku-4-5", "token_budget: 4500"),
        (300, "claude-opus-4-6", "cost_budget: 0.02"),
    ],
)
def test_a_wrap_up_survives_a_hand_off(here, api, size, model, budget):
    def script(request):
        if "tool_choice" in request or request.get("system"):
            return say("final")
        is_due = size > 1000 or api.calls > 6
        return call(use("pad", size=size, tag=str(api.calls)), *[use("transfer_to_b")][:is_due])

    api.script = script
    here.write(
        f"""
        prompt: go
        max_tokens: 200
        handoffs: b
        tools: {{pad: {{python: kit.py:pad}}}}
        agents: {{b: {{description: Answers., system: Answer., model: {model}, max_tokens: 200}}}}
        stop: {{{budget}, on_limit: wrap_up}}
        """,
        head="model: claude-haiku-4-5\n",
    )
    assert flowengine.run("w.yaml").output == here.json("replay", "last")["output"] == "final"
