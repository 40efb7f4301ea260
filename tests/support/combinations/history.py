"""Plays one seed. To add a move, write a function and list it in MOVES or EDITS."""

import math
import random

from support.combinations import checks
from support.combinations.entries import ENTRIES, Batch, Evaluation, Python, Run, Serve
from support.combinations.model import FAULTS, Model
from support.combinations.plan import MAIN, word_of
from support.combinations.provider_batch import THROUGH_THE_PROVIDER
from support.combinations.workflows import MISTAKES, MODEL, draw_plan
from support.combinations.world import World

TOOL_FAULTS = ("refuse", "refuse", "timeout", "reset", "kill before", "kill after")


class History:
    def __init__(self, world, entry, chance):
        self.world, self.plan, self.entry, self.chance = world, world.plan, entry, chance
        self.unwanted = {word for word in self.plan.effects if chance.random() < 0.2}
        entry.unwanted = self.unwanted
        self.messages = list(self.plan.messages)
        kind = next(kind for kind in type(entry).__mro__ if kind in ENTRIES)
        moves = [move for move, entries in MOVES if kind in entries]
        self.moves = chance.choices(moves, k=chance.randint(0, 3))
        self.has_swapped = False

    def plant_faults(self):
        plan, chance = self.plan, self.chance
        faults = {word: "slow" for word in plan.effects if word.endswith(".c1")}
        for word in chance.sample(list(plan.effects), min(len(plan.effects), chance.randint(0, 3))):
            faults[word] = chance.choice(TOOL_FAULTS)
            self.world.tell(f"fault: {faults[word]}, in {word}")
        for word, fault in faults.items():
            self.world.write(f"faults/{word}", fault)
        requests = [(word, n) for word, turns in plan.turns.items() for n in range(len(turns) + 1)]
        for word, turn in chance.sample(requests, min(len(requests), chance.randint(0, 2))):
            fault = self.world.model.faults[word, turn] = chance.choice(FAULTS)
            self.world.tell(f"fault: {fault}, in turn {turn + 1} of {word}")
        for outage in requests if plan.has_fallback else ():
            if chance.random() < 0.3:
                self.world.model.outages.add(outage)
                self.world.tell(f"fault: an outage, in turn {outage[1] + 1} of {outage[0]}")
        for word, turns in plan.turns.items():
            if len(turns) > 1 and chance.random() < 0.7:
                self.world.model.faults[word, 2] = "too long"
                self.world.tell(f"fault: a full context, in turn 3 of {word}")

    def try_a_mistake(self):
        steps = self.plan.files[MAIN]["steps"]
        steps["mistake"] = self.chance.choice(MISTAKES) | {"needs": list(steps)}
        self.world.tell(f"with a last step {steps['mistake']}:")
        self.world.write_workflows()
        assert self.entry.is_refused(), "a file with a mistake was not refused"
        assert not self.world.model.calls and not self.world.entries(), "a refused file had a cost"
        del steps["mistake"]
        self.world.write_workflows()

    def play(self):
        self.world.tell(self.world.write_workflows())
        if "steps" in self.plan.files[MAIN] and self.chance.random() < 0.12:
            self.try_a_mistake()
        self.plant_faults()
        self.entry.start()
        for _ in range(30 + 4 * len(self.plan.effects)):
            self.look()
            unfinished = [r for r in self.entry.results if r["status"] != "completed"]
            if self.moves and self.chance.random() < (0.4 if unfinished or self.messages else 1):
                self.moves.pop()(self)
            elif unfinished:
                self.go_on(self.chance.choice(unfinished))
            elif self.messages:
                self.entry.go_on(self.entry.results[0], say=self.messages.pop(0))
            else:
                checks.all_done(self.world, self.entry.rows)
                return replay(self)
        raise AssertionError("the history reaches no end")

    def look(self):
        for result in self.entry.results:
            about = [result.get(key) for key in ("status", "reason", "error", "pending")]
            self.world.tell(f"  {' '.join(str(part) for part in about if part)}")
        checks.at_rest(self.world)
        for result in self.entry.results:
            assert result["status"] in (*checks.ENDED, "interrupted"), result
            checks.somebody_was_told(self.world, result)
            if result["status"] == "failed":
                assert self.world.words(*checks.TROUBLES), "the run failed with no cause"

    def go_on(self, result):
        if result["status"] == "stopped":
            self.raise_limits(result["reason"])
        decision = self.decide(result["pending"]) if result["status"] == "waiting" else {}
        for item in result["pending"] if decision else ():
            if decision.get("at") in (None, item["at"]):
                self.world.log("decided", item["at"])
        self.entry.go_on(result, **decision)

    def raise_limits(self, key):
        limits = [limit for limit in self.plan.limits if limit.reason == key]
        assert limits, f"the run stopped on {key}, which nothing sets"
        for limit in limits:
            limit.amount, limit.raised = round(limit.amount * 3, 6), True

    def decide(self, pending):
        one = self.chance.choice(pending)
        at = {"at": one["at"]}
        if one["kind"] == "question":
            return at | {"answer": "yes"}
        word = word_of(one["arguments"])
        if one["kind"] == "in_doubt":
            has_happened = word in self.world.words("effect")
            self.world.log("skipped" if has_happened else "rerun", word)
            return at | {"skip" if has_happened else "rerun": True}
        if word in self.unwanted:
            if not self.plan.asked_by_model(word):  # Else its step would fail for ever.
                self.unwanted.remove(word)
            self.world.log("denied", word)
            return at | {"deny": "Not this one"}
        words = [word_of(other["arguments"]) for other in pending if other["kind"] == "approval"]
        if one["tool"] == "pay" and self.chance.random() < 0.3:
            self.world.log("approved", word)
            self.world.log("changed", word)
            return at | {"approve": True, "arguments": {"memo": "checked"}}
        if len(words) < len(pending) or self.unwanted.intersection(words):
            self.world.log("approved", word)
            return at | {"approve": True}
        for word in words:
            self.world.log("approved", word)
        return {"approve": True, "all": True}


def add_comment(history):
    history.world.comments += "# Reviewed.\n"


def add_input(history):
    history.plan.files[MAIN]["inputs"]["tone"] = {"type": "string", "default": "plain"}


def respell_number(history):
    history.plan.files[MAIN]["prices"][MODEL]["input"] = 3.0
    history.plan.files[MAIN]["inputs"]["amount"]["default"] = 2.0
    history.entry.amount = "2.0"


def tighten_approval(history):
    if history.entry.file == MAIN:  # A run cannot see an edit to a file that has moved.
        for spec in history.plan.files.values():
            if "note" in spec["tools"]:
                spec["tools"]["note"]["approval"] = "required"
        history.world.log("tightened", "note")


def lower_quota(history):
    """To half, or to what is spent already."""
    spent = history.world.model.spent
    for limit in history.plan.limits if history.entry.file == MAIN else ():
        if limit.is_quota and not limit.raised:
            used = [spent[limit.setting, scope][limit.key] for scope in limit.scopes]
            amount = max(limit.amount / 2, *used)
            limit.amount = math.ceil(amount) if limit.key == "token_budget" else amount
            history.plan.files[MAIN]["quotas"][limit.setting.split(".")[1]][limit.key] = (
                limit.amount
            )
            history.world.log("tightened", "quota")


def rename_file(history):
    # A server owns its runs by their file.
    if not isinstance(history.entry, Serve) and not history.world.words("tightened"):
        history.entry.file = "renamed.yaml"


def edit(history):
    change = history.chance.choice(EDITS)
    history.world.tell(f"edit: {change.__name__}")
    change(history)
    history.world.write_workflows()
    (history.world.folder / MAIN).replace(history.world.folder / history.entry.file)
    if isinstance(history.entry, Batch):
        history.world.log("forked", "-")
    history.entry.after_edit()


def replay(history):
    checks.traces_replay(history.world, history.entry.results)


def review(history):
    checks.diff_tells_the_truth(history.world, history.entry.file)


def resume(history):
    """With no decision and no higher limit, whatever the run's state."""
    if isinstance(history.entry, Batch):
        history.entry.start()
    else:
        history.entry.go_on(history.entry.results[0])


def fork(history):
    # A fork has room for more turns than a wrap-up left, which would move a chat's later calls.
    is_moved = history.plan.messages and history.world.words("wrapped")
    if not (is_moved or history.entry.gives_functions):
        history.world.log("forked", "-")
        history.entry.fork()


def prune(history):
    process = history.entry.prune()
    assert process.child.exitcode == 0, process.err
    if isinstance(history.entry, Batch):
        if history.has_swapped:  # The row that left has no result now, and is not run twice.
            history.moves[:] = [move for move in history.moves if move is not swap_row]
        history.entry.start()


def swap_row(history):
    """Takes a row out of the file, and puts in the one that was not there."""
    rows, history.has_swapped = history.entry.rows, True
    rows[:] = [*(row for row in history.plan.rows if row not in rows), rows[0]]
    history.world.tell(f"rows: {rows}")
    history.entry.start()


def send_again(history):
    history.entry.send_again()


def say_aside(history):
    """To a single agent that waits."""
    (result,) = history.entry.results
    if result["status"] == "waiting" and "steps" not in history.plan.files[MAIN]:
        history.entry.say_aside()


def restart(history):
    history.entry.restart()


EDITS = [add_comment, add_input, respell_number, tighten_approval, lower_quota, rename_file]
#: What a person may do at a resting point besides going on, and under which entry points.
MOVES = [
    (edit, [Run, Python, Batch, Serve]),  # An evaluation runs its rows again after an edit.
    (edit, [Run, Python, Batch, Serve]),
    (review, ENTRIES),
    (replay, ENTRIES),
    (prune, ENTRIES),
    (resume, [Run, Python, Batch, Evaluation]),
    (fork, [Run, Python]),
    (swap_row, [Batch, Evaluation]),
    (send_again, [Serve]),
    (restart, [Serve]),
    (say_aside, [Serve]),
    (say_aside, [Serve]),
]


def play(seed, folder):
    """The entry points take turns, so any few seeds in a row cover them all."""
    chance, entry = random.Random(seed), ENTRIES[seed % len(ENTRIES)]
    if seed // len(ENTRIES) % 2:
        entry = THROUGH_THE_PROVIDER.get(entry, entry)
    plan = draw_plan(chance, is_batch=issubclass(entry, Batch))
    with Model(plan) as model:
        world = World(folder, plan, model)
        try:
            History(world, entry(world, chance), chance).play()
        except Exception as error:
            log = ", ".join(" ".join(entry) for entry in world.entries())
            again = f"python tests/test_combinations.py {seed} {seed}"
            error.add_note("\n".join([f"\nSeed {seed}: {again}\n", *world.story, f"log: {log}"]))
            raise
        finally:
            world.close()
