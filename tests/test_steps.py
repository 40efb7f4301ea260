"""Graphs: order, branches, fan-out, loops, failures and sub-workflows."""

import json
import random
import threading

import pytest
from support.standin import Error, call, prompt, say, turn, use

import flowengine

TOOLS = "tools: {mark: {python: kit.py:mark}, flaky: {python: kit.py:flaky}}\n"


def echo(request):
    return say(f"<{prompt(request)}>")


def test_a_step_starts_as_soon_as_its_own_inputs_have_settled(flow, api):
    second_began = threading.Event()

    def script(request):
        if prompt(request) == "slow":
            assert second_began.wait(20)
        if prompt(request) == "<quick>":
            second_began.set()
        return echo(request)

    api.script = script
    run = flow.run("""
        steps:
          join: {prompt: "{{ steps.slow.output }}{{ steps.second.output }}"}
          slow: {prompt: slow}
          quick: {prompt: quick}
          second: {prompt: "{{ steps.quick.output }}"}
        result: "{{ steps.join.output }}"
    """)
    assert run["output"] == "<<slow><<quick>>>"


def test_branches_and_their_join(flow):
    run = flow.run("""
        steps:
          n: {set: 3}
          big: {when: "{{ steps.n.output > 5 }}", set: {size: big}}
          small: {when: "{{ steps.n.output <= 5 }}", set: {size: small}}
          after: {when: "{{ steps.big.status == 'completed' }}", set: "{{ steps.big.output }}"}
          all:
            set:
              - "{{ steps.big.output.size | default('none') }}"
              - "{% if steps.small.output is defined %}{{ steps.small.output.size }}{% endif %}"
              - "{{ steps.after.status }}"
    """)
    assert run["output"] == ["none", "small", "skipped"]


def test_for_each_keeps_order_concurrency_and_errors(flow, api):
    full = threading.Barrier(3)

    def script(request):
        full.wait(20)
        return Error(400, "bad", "no c") if prompt(request) == "2c" else echo(request)

    api.script = script
    run = flow.run("""
        steps:
          none: {for_each: [], prompt: never}
          all:
            for_each: [a, b, c, d, e, f]
            as: letter
            concurrency: 3
            on_error: continue
            prompt: "{{ index }}{{ letter }}"
        result: ["{{ steps.none.output }}", "{{ steps.all.output }}", "{{ steps.all.errors }}"]
    """)
    none, outputs, (error,) = run["output"]
    assert (none, outputs) == ([], ["<0a>", "<1b>", None, "<3d>", "<4e>", "<5f>"])
    assert (error["index"], error["status"], api.most_in_flight) == (2, "failed", 3)
    assert "no c" in error["error"]
    assert flow.json("replay", "last") == run


LOOP = """
steps:
  seed: {set: "-"}
  grow:
    repeat: {until: "{{ steps.draft.output | length >= 4 }}", max: 2}
    steps:
      draft: {set: "{{ previous.draft.output | default(steps.seed.output) }}{{ round }}"}
"""


def test_repeat(flow):
    run = flow.run(LOOP, exit=3)
    assert (run["reason"], run["output"]) == ("max_rounds", "-12")
    assert run["error"].endswith("--set steps.grow.repeat.max=4")
    assert flow.json("resume", "last", "--set", "steps.grow.repeat.max=4")["output"] == "-123"
    wrapped = flow.run(LOOP + "    stop: {on_limit: wrap_up}")
    assert (wrapped["reason"], wrapped["output"]) == ("max_rounds", "-12")


def test_named_agents_and_sub_workflows(flow, api):
    api.script = echo
    flow.write("{{ inputs.q }}!", "sub/prompt.md")
    flow.write("inputs: {q: {type: string}}\nprompt: {file: prompt.md}", "sub/child.yaml")
    flow.write("""
        agents:
          base: {system: shared, prompt: base, max_tokens: 50}
        steps:
          a: {agent: base, prompt: own}
          b: {workflow: sub/child.yaml, with: {q: "{{ steps.a.output }}"}}
    """)
    assert flow.json("run", "w.yaml", "--model", "claude-haiku-4-5")["output"] == "<<own>!>"
    assert [(r["model"], r["max_tokens"]) for r in api.requests] == [
        ("claude-haiku-4-5", 50),
        ("claude-haiku-4-5", 8192),
    ]


def test_a_sub_workflows_limit_is_raised_through_its_file(flow, api):
    api.script = lambda r: call(use("mark", word="x")) if turn(r) < 1 else say("end")
    flow.write("prompt: go\ntools: {mark: {python: kit.py:mark}}\nstop: {max_turns: 1}", "c.yaml")
    run = flow.run("steps: {a: {workflow: c.yaml}}", exit=3)
    assert run["error"].endswith("--set c.yaml:stop.max_turns=2")
    assert flow.json("resume", "last", "--set", "c.yaml:stop.max_turns=2")["output"] == "end"


def test_a_failure_lets_calls_in_flight_settle_and_starts_nothing_new(flow, api):
    both = threading.Barrier(2)

    def script(request):
        both.wait(20)
        return say("kept", delay=0.5) if prompt(request) == "slow" else Error(400, "bad")

    api.script = script
    steps = """
steps:
  bad: {prompt: bad}
  slow: {prompt: slow}
  later: {call: mark, with: {word: "{{ steps.slow.output }}"}}
"""
    run = flow.run(TOOLS + steps, exit=1)
    finished = {event["at"]: event["status"] for event in flow.events(run, "step_finished")}
    assert (finished, flow.effects()) == ({"bad": "failed", "slow": "completed"}, [])
    assert flow.json("replay", "last", exit=1) == run
    api.script = echo
    assert (flow.json("resume", "last")["output"], api.calls) == ("marked kept", 3)


def test_fail_is_a_gate(flow):
    run = flow.run("steps:\n  n: {set: 2}\n  gate: {fail: '{{ steps.n.output }} findings'}", exit=1)
    assert run["error"] == "w.yaml:4:3: `gate` failed: 2 findings"


def test_retry_goes_on_from_the_call_that_failed(flow, api):
    api.play(call(use("mark", word="once")), Error(400, "bad"), say("end"))
    steps = """
steps:
  group:
    retry: 2
    steps:
      agent: {prompt: go, tools: [mark]}
      tool: {call: flaky, with: {word: "{{ steps.agent.output }}"}}
"""
    run = flow.run(TOOLS + steps)
    assert (run["output"], flow.effects(), api.calls) == ("marked end", ["once", "end", "end"], 3)
    assert flow.json("replay", "last") == run


def test_retries_run_out_and_a_resume_tries_again(flow):
    steps = "steps: {a: {call: flaky, with: {word: x, failures: 2}, retry: 1}}"
    assert "line is busy" in flow.run(TOOLS + steps, exit=1)["error"]
    assert (flow.json("resume", "last")["output"], len(flow.effects())) == ("marked x", 3)


def test_retry_never_repeats_an_unsafe_call_that_timed_out(flow):
    tools = "tools: {block: {python: kit.py:block, timeout: 0.3}}\n"
    run = flow.run(tools + "steps: {a: {call: block, with: {word: x}, retry: 3}}", exit=4)
    assert (run["reason"], flow.effects()) == ("in_doubt", ["x"])


@pytest.mark.parametrize("seed", range(12))
def test_each_step_of_a_random_graph_runs_once_after_its_inputs(here, api, seed):
    chance = random.Random(seed)
    names = [f"s{number}" for number in range(chance.randint(2, 14))]
    needs = {
        name: chance.sample(names[:at], min(at, chance.randint(0, 3)))
        for at, name in enumerate(names)
    }
    steps = {
        name: {
            "prompt": name + "".join(f" {{{{ steps.{other}.output }}}}" for other in needs[name])
        }
        for name in chance.sample(names, len(names))
    }
    api.script = lambda request: say(
        prompt(request).split()[0],
        delay=chance.random() / 100,
        output_tokens=chance.randint(1, 300),
    )
    budget = chance.choice([600, 2000, 100_000])
    here.write(f"stop: {{token_budget: {budget}}}\nsteps: {json.dumps(steps)}")
    run = flowengine.run("w.yaml")
    asked = [prompt(request).split() for request in api.requests]
    order = [words[0] for words in asked]
    assert len(set(order)) == len(order) and api.billed <= budget
    for name, *read in asked:
        assert read == needs[name]
        assert all(order.index(other) < order.index(name) for other in read)
    if run.status == "completed":
        assert set(order) == set(names)
    else:
        assert run.reason == "token_budget" and budget - api.billed < 100


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ inputs.data.items }}", [1, 2]),
        ("{{ inputs.data.items }}\n", [1, 2]),
        ("a {{ inputs.data.items }} {{ none }} {{ true }}", "a [1, 2] null true"),
        ("{{ 'n' ~ inputs.data.items }}", "n[1, 2]"),
        ("{{ inputs.data.text }}", "{{ 7*7 }}\r\n\nb"),
        ("{{ inputs.data.text | lines }}", ["{{ 7*7 }}", "b"]),
        ("{{ ('[1, {\"a\": 2}]' | from_json)[1].a }}", 2),
        ("{{ inputs.data.items | select('odd') | length }}", 1),
        ("{% for n in inputs.data.items %}{{ loop.index }}:{{ n }} {% endfor %}", "1:1 2:2 "),
        ("{{ inputs.data.__class__ | default('data only') }}", "data only"),
        ("{{ env.SHOP_NAME }} {{ env.UNSET | default('-') }}", "corner -"),
        ("item{{ 's' if inputs.data.items | length > 5 }}", "item"),
        ("{% if env.UNSET is defined %}{{ env.UNSET }}{% endif %}.", "."),
        ("{% with n = ['a', none] %}{{ n | upper }}{% endwith %}", '["A", NULL]'),
        ("${#list[@]} ${#}", "${#list[@]} ${#}"),
        ("{{ '%d %s' % (true, true) }} {{ [4] | select('in', {'4': 1}) }}", "1 true [4]"),
        ("a{# was: {name} #}", "a"),
        ("a {{ ['b', none] | safe }} {{ '%s %d' % ([true], 7 % 4) }}", 'a ["b", null] [true] 3'),
        ("{{ '%(a)s' % {'a': none} }} {{ '%s' % {'a': none} }}", 'null {"a": null}'),
        ('{{ (\'{"404": "gone"}\' | from_json)[404] }}', "gone"),
        ("{{ [4 in '{\"4\": 1}' | from_json, 5 in {5: 1}, 6 in {}] }}", [True, True, False]),
        ("{{ range(2.0) }} {{ inputs.data.items[1.0] }}", "[0, 1] 2"),
        (
            "{% if true %}{% set x = inputs %}{% else %}{% set x = none %}{% endif %}"
            "{{ x.data.items if x }}",
            "[1, 2]",
        ),
    ],
)
def test_templates(here, monkeypatch, template, expected):
    monkeypatch.setenv("SHOP_NAME", "corner")
    here.write(f"inputs: {{data: {{type: object}}}}\nsteps: {{a: {{set: {json.dumps(template)}}}}}")
    run = flowengine.run("w.yaml", {"data": {"items": [1, 2], "text": "{{ 7*7 }}\r\n\nb"}})
    assert (run.error, run.output) == (None, expected)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("set: '{{ inputs.data.nope }}'", "the keys are `n`"),
        ("set: '{{ [inputs.data.nope] }}'", "there is no `nope`"),
        ("set: '{{ 1 / inputs.data.n }}'", "division by zero"),
        ("set: '{{ \"x\" * 10**12 }}'", "limit"),
        ("set: 1, when: '{{ inputs.data.n }}'", "must be true or false"),
        ("set: 1, for_each: '{{ inputs.data.n }}'", "needs a list"),
    ],
)
def test_a_template_that_fails_on_its_data_names_its_place(here, step, said):
    here.write(f"inputs: {{data: {{type: object}}}}\nsteps:\n  a: {{{step}}}")
    run = flowengine.run("w.yaml", {"data": {"n": 0}})
    assert run.status == "failed" and run.error.startswith("w.yaml:4:") and said in run.error
