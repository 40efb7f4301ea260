"""The promises, as they look from outside. `model.py` checks the bill and the requests."""

import json
import subprocess
from collections import Counter

from support.combinations.model import PREAMBLE
from support.combinations.plan import MAIN, within
from support.combinations.workflows import UNSAFE
from support.combinations.world import SECRET
from support.driver import KEY

ENDED = ("completed", "failed", "stopped", "waiting")
TROUBLES = ("refused", "lost", "rejected", "denied")


def at_rest(world):
    assert not world.model.refused, f"the API refused a request: {world.model.refused}"
    assert not world.model.broken, world.model.broken[0]
    world.model.note_recorded()
    nothing_twice(world)
    approved_first(world)
    in_order(world)
    no_secret(world)
    told_once(world)
    said_once(world)


def nothing_twice(world):
    for word, times in Counter(world.words("effect")).items():
        assert word in world.plan.effects, f"{word} should never happen"
        if world.plan.effects[word] in UNSAFE:
            assert times == 1, f"the unsafe effect {word} happened twice"
        unrecorded = len(world.words("died")) + world.words("lost").count(word)
        assert times <= 1 + unrecorded, f"{word} ran again though its result was recorded"


def approved_first(world):
    guarded, approvals = {"pay"}, Counter()
    for what, word in world.entries():
        if what == "tightened":
            guarded.add(word)
        elif what in ("approved", "rerun"):
            approvals[word] += 1
        elif what in ("effect", "refused") and world.plan.effects[word] in guarded:
            assert approvals[word], f"{word} ran without approval"
            approvals[word] -= 1


def in_order(world):
    # A model asks again later for a call that was refused, so its first try is what counts.
    tries = [
        word
        for what, word in world.entries()
        if what == "effect" or (what == "refused" and world.plan.asked_by_model(word))
    ]
    tries = list(dict.fromkeys(tries))
    if world.words("forked"):  # A fork may finish what its source gave up.
        tries = [word for word in tries if not may_be_missing(world, word)]
    for earlier, later in world.plan.order:
        begun = None
        for word in tries:
            assert not (begun and within(word, earlier)), f"{begun} came before {word}"
            begun = begun or (within(word, later) and word)


def no_secret(world):
    places = {"the store": world.stored(), "a request": json.dumps(world.model.requests).encode()}
    for place, data in places.items():
        assert SECRET.encode() not in data, f"the secret is in {place}"
        assert KEY.encode() not in data, f"the key is in {place}"


def told_once(world):
    for place, times in Counter(world.words("told")).items():
        decisions = world.words("decided").count(place.partition("@")[2])
        assert times <= 1 + decisions, f"somebody was told again of {place}"


def somebody_was_told(world, result):
    if world.plan.tells and result["run"] and not world.words("died"):
        for item in result.get("pending") or ():
            assert f"{result['run']}@{item['at']}" in world.words("told"), f"nobody knows of {item}"


def said_once(world):
    for request in map(json.dumps, world.model.requests):
        assert not any(text in request for text in world.plan.hidden), "a blocked text was sent"
        assert request.count('"aside"') <= len(world.words("said")), "a message was sent twice"


def may_be_missing(world, word):
    """Whether the word lies in a scope that had a cause to end early while the run went on."""
    causes = world.words(*TROUBLES)
    causes += [scope for limit in world.plan.limits for scope in limit.scopes]
    ended = [s for s in world.plan.tolerant if any(within(cause, s) for cause in causes)]
    return any(within(word, scope) for scope in ended + world.words("wrapped"))


def all_done(world, rows):
    happened, decided = world.words("effect"), world.words("rerun", "skipped")
    for word, tool in world.plan.effects.items():
        if not any(within(word, row) for row in rows):
            continue
        if word not in happened:
            was_denied = word in world.words("denied") and world.plan.asked_by_model(word)
            assert was_denied or may_be_missing(world, word), f"{word} never happened"
        if tool in UNSAFE and word in world.words("killed"):
            assert word in decided, f"{word} was cut off, and nobody was asked about it"
    for word in world.words("changed"):
        assert word in world.words("memo") or may_be_missing(world, word), f"{word} ran unchanged"
    assert not world.words("said") or "aside" in json.dumps(world.model.requests), "a lost message"
    if not world.words("died", "rejected") and world.model.replies:
        assert world.model.recorded, "the test cannot find replies in the store by their ids"


def traces_replay(world, results):
    before = world.model.calls, world.entries()
    reported = {result["run"]: result for result in results if result["status"] in ENDED}
    for listed in _read(world, "trace", "list"):
        shown = _read(world, "trace", "show", listed["run"])
        if shown["status"] not in ENDED:
            assert listed["run"] not in reported, f"an ended run is shown as {shown['status']}"
            world.flow("replay", listed["run"], "--quiet")
            continue
        assert not shown["gaps"], f"the trace has gaps: {shown['gaps']}"
        replayed = json.loads(world.flow("replay", listed["run"], "--json", "--quiet").out)
        assert _ending(replayed) == _ending(shown), f"the replay ends otherwise: {replayed}"
        result = reported.get(listed["run"], shown)
        assert result.get("citations") in (None, replayed["citations"]), "other sources are cited"
        if shown["status"] == "completed":
            assert PREAMBLE not in json.dumps(shown["output"]), "the output holds a preamble"
        assert _ending(result) == _ending(shown), f"the trace ends otherwise: {_ending(shown)}"
    assert (world.model.calls, world.entries()) == before, "a replay made a call"


def diff_tells_the_truth(world, file):
    """Of an edit that changes nothing, and of one that lets in a tool."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ("init -q", "add *.yaml tools.py", "commit -q --allow-empty -m base"):
        subprocess.run([*git, *words.split()], cwd=world.folder, env=world.env, check=True)
    before, path = (world.model.calls, world.entries()), world.folder / file
    text, spec = path.read_text(encoding="utf-8"), world.plan.files[MAIN]
    world.write(file, json.dumps(spec))
    same = _read(world, "diff", file)
    assert not same["changes"] and not same["runs"]["different"], f"nothing changed: {same}"
    wider = spec | {"tools": spec["tools"] | {"wipe": {"python": "tools.py:act"}}}
    if "steps" in spec:
        wider["steps"] = spec["steps"] | {"wipe": {"call": "wipe", "with": {"word": "all"}}}
    world.write(file, json.dumps(wider))
    assert world.flow("diff", file, "--check").child.exitcode == 1, "a new tool does not widen"
    world.write(file, text)
    assert (world.model.calls, world.entries()) == before, "a diff made a call"


def _ending(result):
    return result["status"], result["output"]


def _read(world, *words):
    process = world.flow(*words, "--json")
    assert process.child.exitcode == 0, process.err
    return json.loads(process.out)
