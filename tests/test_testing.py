"""`flow test`: scripts, stubs, people, expectations and reports."""

import json
from xml.etree import ElementTree

import pytest

AGENT = """
inputs:
  town: {type: string, default: Oslo}
system: You send parcels.
prompt: Send one to {{ inputs.town }}.
tools:
  ship: {python: kit.py:ship, idempotent: true}
  mark: {python: kit.py:mark, approval: {when: "{{ args.word == 'big' }}"}}
"""


def write(flow, cases, workflow=AGENT):
    flow.write(workflow)
    flow.write(cases, "w.test.yaml", head="")


def outcomes(report):
    """Each case's failures, by its name."""
    return {
        case["name"]: [failure["message"] for run in case["runs"] for failure in run["failures"]]
        for case in report["cases"]
    }


def test_a_scripted_case_needs_no_key_and_leaves_no_run(flow):
    del flow.env["ANTHROPIC_API_KEY"]
    cases = """
    cases:
      ships:
        inputs: {town: 01234}
        tools: {ship: real}
        script:
          - {sees: Send one to 01234., call: {ship: {town: 01234, speed: fast}}}
          - {sees: 01234/FAST/any, text: Sent.}
        expect: {output: Sent., called: {ship: {speed: fast}}, max_turns: 2, max_cost: 0.01}
      later:
    """
    write(flow, cases)
    shown = flow("test").stdout
    assert "passed    ships (script)" in shown
    assert shown.endswith("1 passed, 1 skipped.\n")
    assert flow.api.calls == 0
    assert not list((flow.folder / ".flow").rglob("*.jsonl"))


def test_every_kind_of_expectation_can_fail(flow):
    expectations = {
        "status: failed": "the run's status is completed, not failed",
        "reason: max_turns": 'the reason is null, not "max_turns"',
        "error: boom": 'the error does not contain "boom"',
        "output: Sent": '`output` is "Sent 2.", not "Sent"',
        "output: {contains: [Sent, three]}": '`output` does not contain "three"',
        "output: {not_contains: 2}": "`output` contains 2",
        "output: {matches: '^2'}": "`output` does not match `^2`",
        "output: {schema: {maxLength: 3}}": "`output` does not match the schema",
        "called: {ship: {town: Rome}}": '`ship` with {"town": "Rome"} was not called',
        "called: [mark, mark]": "`mark` was not called that often",
        "called_in_order: [mark, ship]": "`ship` was not called after `mark`",
        "not_called: {ship: {town: {contains: sl}}}": "was called",
        "max_calls: {ship: 1}": "`ship` was called 2 times, over the limit of 1",
        "steps: {main: skipped}": "the status of `main` is completed, not skipped",
        "steps: {main: {output: No}}": "`steps.main.output` is",
        "max_turns: 2": "the run took 3 turns, over the limit of 2",
        "max_tokens: 10": "tokens, over the limit of 10",
        "max_cost: 0": "over the limit of $0.00",
        "called: [ship, ship: {town: Oslo}]": None,
        "called_in_order: [ship, mark], not_called: {ship: {town: Rome}}": None,
    }
    head = """
tools: {ship: {returns: ok}, mark: {returns: ok}}
x-script: &script
  - call: [ship: {town: Oslo}, ship: {town: Bergen}]
  - call: {mark: {word: a}}
  - Sent 2.
cases:
"""
    lines = (f"  {json.dumps(e)}: {{script: *script, expect: {{{e}}}}}\n" for e in expectations)
    write(flow, head + "".join(lines))
    found = outcomes(flow.json("test", exit=1))
    for expectation, message in expectations.items():
        assert len(found[expectation]) == bool(message), (expectation, found[expectation])
        assert not message or message in found[expectation][0]


def test_patterns_follow_the_structure_of_a_value(flow):
    workflow = "steps: {give: {set: {n: 1, ok: true, id: '4.10', rows: [{a: 1, b: 2}, {a: 3}]}}}"
    cases = """
    cases:
      some keys: {expect: {output: {id: 4.10, n: 1.0, rows: [a: 1, a: 3]}}}
      an item: {expect: {output: {rows: {contains: {a: 3}, not_contains: {a: 2}}}}}
      true is no 1: {expect: {output: {ok: 1}}}
      length: {expect: {output: {rows: [a: 1]}}}
      exactly: {expect: {output: {rows: {equals: [a: 1, a: 3]}}}}
    """
    write(flow, cases, workflow)
    found = outcomes(flow.json("test", exit=1))
    assert [name for name in found if not found[name]] == ["some keys", "an item"]
    assert found["length"] == ["`output.rows` has 2 items, not 1"]


def test_no_tool_runs_unless_the_file_says_so(flow):
    workflow = """
    tools: {mark: {python: kit.py:mark, idempotent: true}}
    steps:
      note: {call: mark, with: {word: x}, retry: 2, on_error: continue}
    """
    cases = """
    cases:
      unnamed:
      only live: {tools: {mark: live}}
      other arguments: {tools: {mark: [{with: {word: y}, returns: ok}]}}
      by arguments:
        tools: {mark: [{with: {word: y}, fails: no}, {returns: second}]}
        expect: {output: second}
    """
    write(flow, cases, workflow)
    shown = flow("test", exit=1).stdout
    assert shown.count("calls `mark`, which this case neither stubs nor lets run") == 2
    assert "no stub of `mark` matches the call at `note/call1`" in shown
    assert shown.endswith("1 passed, 3 failed.\n")
    assert flow.effects() == []


def test_stubbed_tools_need_no_secret_and_no_server(flow):
    workflow = """
    secrets: [TOKEN]
    prompt: Go.
    tools:
      mark: {python: kit.py:mark, with: {word: "{{ secrets.TOKEN }}"}}
      ship: {python: kit.py:ship}
      desk: {mcp: {command: [no-such-server], env: {URL: "{{ env.DESK_URL }}"}}}
    """
    cases = """
    cases:
      stubbed:
        tools: {mark: {returns: noted}, desk: {returns: found}, ship: real}
        script:
          - call: [mark, desk__search: {q: a}, ship: {town: Oslo}]
          - {sees: [noted, found, Oslo/SLOW], text: Done.}
        expect: {called: desk}
      for real: {tools: {mark: real}, script: [Done.]}
    """
    write(flow, cases, workflow)
    flow("test", "-k", "STUBBED")
    assert "the secret `TOKEN` is not set" in flow("test", exit=2).stderr


def test_a_case_can_stub_a_whole_server_that_its_file_lets_run(flow):
    workflow = """
    tools: {desk: {mcp: {command: [no-such-server]}}}
    steps: {close: {call: desk__close}, note: {call: desk__note}}
    """
    cases = """
    tools: {desk__close: real}
    cases: {stubbed: {tools: {desk: {returns: ok}}, expect: {called: [desk__close, desk__note]}}}
    """
    write(flow, cases, workflow)
    assert flow("test").stdout.endswith("1 passed.\n")


def test_scripts_and_answers_find_their_steps(flow):
    flow.write("description: Names a thing for you.\nprompt: Name it.", "parts/sub.yaml")
    workflow = """
    tools: {namer: {workflow: parts/sub.yaml}}
    steps:
      colour: {ask: Which?, choices: [Red, Blue]}
      each: {for_each: [a, b, c], prompt: "{{ item }} {{ steps.colour.output }}"}
      loop:
        repeat: {until: "{{ steps.try.output == 'good' }}", max: 3}
        steps: {try: {prompt: Try.}}
      lead: {prompt: Delegate., tools: [namer]}
      never: {when: false, set: 1}
    """
    cases = """
    x-script: &script
      each: [{sees: Blue, text: any}]
      each[1]: [second]
      loop/try: [bad]
      loop/round2/try: [good]
      lead: [call: namer, {sees: Spot, text: ok}]
      lead/namer/main: [Spot]
    cases:
      whole:
        answers: {colour: blue}
        script: *script
        expect:
          steps:
            each: {output: [any, second, any]}
            each[1]: {output: second}
            loop/round3/try: not_reached
            never: skipped
      no choice: {answers: {colour: green}, script: *script}
      no answer: {script: *script}
      too short: {answers: {colour: red}, script: {lead: [ok], loop/try: [good]}}
    """
    write(flow, cases, workflow)
    found = outcomes(flow.json("test", exit=1))
    assert found["whole"] == []
    assert found["no choice"] == ["`green` is not a valid answer for `colour`"]
    assert found["no answer"] == ["the run's status is waiting (question), not completed"]
    assert "the script has nothing for `each[0]`" in found["too short"][0]


def test_approvals_chats_and_what_is_left_over(flow):
    cases = """
    tools: {mark: real}
    x-big: &big {call: {mark: {word: big}}}
    cases:
      approved: {script: [*big, ok], approvals: {mark: approve}, expect: {called: mark}}
      denied: {script: [*big, {sees: too dear}], approvals: {mark: {deny: too dear}}}
      waits: {script: [*big], expect: {status: waiting, reason: approval}}
      chat: {say: [And Rome?], script: [One., {sees: Rome, text: Two.}], expect: {output: Two.}}
      unasked: {script: [ok, more], approvals: {mark: approve}}
      unseen: {script: [{sees: Rome, text: ok}]}
    """
    write(flow, cases)
    found = outcomes(flow.json("test", exit=1))
    assert {name: messages for name, messages in found.items() if messages} == {
        "unasked": ["the run never asked for this reply", "the run never asked a person for this"],
        "unseen": ["the model does not see `Rome` at `main/turn1`"],
    }
    assert flow.effects() == ["big"]


def test_all_errors_of_a_test_file_come_at_once_and_nothing_runs(flow):
    cases = """
    tools: {shipp: real, mark: rael}
    cases:
      fine: {tools: {mark: real}, script: [call: {mark: {word: a}}, ok]}
      faulty:
        inputs: {twon: Oslo}
        script: {mian: [call: shpi]}
        expcet: {}
      more:
        inputs: {town: [1]}
        recording: w.yaml
        answers: {main: x}
        expect:
          status: complete
          output: {contain: x}
          not_called: {ship: {twon: Oslo}}
          called: {ship: {town: {matches: "("}}}
    """
    write(flow, cases)
    report = flow.json("test", exit=2)
    errors = [
        (found["line"], f"{found['message']}: {found['mend']}") for found in report["diagnostics"]
    ]
    wanted = [
        (1, "did you mean `ship`?"),
        (1, "did you mean `real`?"),
        (5, "did you mean `town`?"),
        (6, "did you mean `main`?"),
        (6, "did you mean `ship`?"),
        (7, "did you mean `expect`?"),
        (9, "the input `town` does not fit"),
        (10, "ends in `.jsonl`"),
        (11, "`main` is not an ask step"),
        (13, "did you mean `completed`?"),
        (14, "did you mean `contains`?"),
        (15, "did you mean `town`?"),
        (16, "invalid regular expression"),
    ]
    for (line, text), (wanted_line, part) in zip(errors, wanted, strict=True):
        assert (line, part in text) == (wanted_line, True), text
    assert (report["status"], flow.effects()) == ("invalid", [])


def test_finding_nothing_to_run_is_an_error(flow):
    assert "No test was found" in flow("test", exit=2).stderr
    write(flow, "cases: {live only: {}}")
    assert "pass --live" in flow("test", "w.yaml", exit=2).stderr
    assert "No case has `other`" in flow("test", "-k", "other", exit=2).stderr


def test_junit_holds_every_result_and_hostile_text_stays_text(flow):
    cases = r"""
    cases:
      good: {script: [ok]}
      "bad <&> \e[2J": {script: ["]]> \e[2J \0 \uffff"], expect: {output: ok}}
      live:
    """
    write(flow, cases)
    shown = flow("test", "--junit", "out/junit.xml", exit=1).stdout
    assert "\x1b" not in shown
    assert "w.test.yaml:3:71: `output` is" in shown
    root = ElementTree.parse(flow.folder / "out/junit.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert root.find(".//testcase[failure]").get("name") == r"bad <&> \x1b[2J"
    kept = shown.partition("flow trace show ")[2].split()[0]
    assert (flow.folder / kept).is_file()
    assert not (flow.folder / ".flow/runs").exists()
    assert "a test's run" in flow("fork", kept, exit=2).stderr

    write(flow, "cases: [")
    assert "would overwrite" in flow("test", "--junit", "w.test.yaml", exit=2).stderr
    flow("test", "--junit", "out/junit.xml", exit=2)
    assert ElementTree.parse(flow.folder / "out/junit.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(("text", "code"), [("hunter2", 1), ("hunter3", 0)])
def test_not_contains_looks_inside_the_items_of_a_list(flow, text, code):
    flow.write("steps: {a: {set: [{said: the password is hunter2}]}}")
    case = f"cases: {{a: {{expect: {{output: {{not_contains: {text}}}}}}}}}"
    flow.write(case, "w.test.yaml", head="")
    flow("test", exit=code)
