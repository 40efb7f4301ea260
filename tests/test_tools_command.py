from support.standin import say
from support.tooling import SECRET, agent

TOOLS = """
    ship: {python: kit.py:ship, with: {town: "{{ inputs.town }}"}}
    pad: {python: kit.py:pad, approval: required}
    crash: {python: kit.py:crash}
    getenv: {python: kit.py:getenv}
    expert: {workflow: expert.yaml}
    search: {server: {type: web_search_20260318, max_uses: 2}}
"""


def write(flow):
    flow.write("description: Ask an expert a question.\nprompt: hello", "expert.yaml")
    flow.write(agent(TOOLS, "inputs: {town: {type: string}}\nsecrets: [TOKEN]"))


def test_the_list_is_what_the_model_gets_and_needs_no_key_or_input(flow, api):
    write(flow)
    key = flow.env.pop("ANTHROPIC_API_KEY")
    listed, shown = flow.json("tools", "w.yaml"), flow("tools", "w.yaml").stdout
    assert "pad  [python, approval]\n  Return the tag and that many more characters.\n" in shown
    assert '  - size (required): {"type": "integer"}' in shown and "- town" not in shown
    assert not (flow.folder / ".flow").exists()
    flow.env |= {"ANTHROPIC_API_KEY": key, "TOKEN": SECRET}
    api.play(say("ok"))
    flow("run", "w.yaml", "-i", "town=Oslo")
    sent = api.requests[0]["tools"]
    assert listed == [{k: v for k, v in tool.items() if k != "cache_control"} for tool in sent]


def test_a_call_by_hand_is_typed_pinned_and_scrubbed(flow):
    write(flow)
    flow.env["TOKEN"] = SECRET
    done = flow("tools", "w.yaml", "ship", "--call", "-a", "speed=fast", "-i", "town=Oslo")
    assert done.stdout == "Oslo/FAST/any\n" and "chatter" in done.stderr
    assert flow.json("tools", "w.yaml", "pad", "--call", "-a", "size=2", "-a", "tag=007") == {
        "tool": "pad",
        "outcome": "ok",
        "output": "007xx",
        "blocks": None,
    }
    told = flow("tools", "w.yaml", "getenv", "--call", "-a", "name=TOKEN").stdout
    assert told == "it is [secret TOKEN]\n"


def test_a_call_that_cannot_succeed_says_why(flow):
    write(flow)
    for words, code, message in [
        (["crash"], 1, "the depot is shut"),
        (["pad", "-a", "size=big"], 2, "do not fit `pad`"),
        (["shpi"], 2, "did you mean `ship`?"),
        (["ship"], 2, "pass `-i town=VALUE`"),
        (["expert"], 2, "flow run expert.yaml"),
    ]:
        done = flow("tools", "w.yaml", *words, "--call", exit=code)
        assert message in done.stderr and done.stdout == ""
