"""Histories of `flow run --managed`, over the drawn workflows that it accepts.

A session may exceed a limit, so its bill is held against the result, and not against the limits.
"""

import json
import random

from support.combinations import history
from support.combinations.entries import Run
from support.combinations.model import Model, _since_prompt, reply_to
from support.combinations.plan import MAIN
from support.combinations.workflows import draw_plan
from support.combinations.world import World
from support.managed_standin import ManagedStandIn
from support.standin import Error, words

BEHAVIOURS = {
    "usage_first": [False, True],
    "has_starts": [True, False],
    "permission": ["allow", "allow", "ask", None],
    "idles": [True, False],
    "repeats": [False, True],
    "drops_after": [None, None, 3],
}


class Managed(Run):
    def start(self):
        self.results = [self.command("run", self.file, "--managed", "-i", f"word={self.rows[0]}")]


def _as_if_never_paused(messages):
    """Moves the results that a resume's message carries to their calls, and drops that message."""
    kept, failed = [], {}
    for message in reversed(messages):
        if (said := words(message["content"])).startswith("[The run was paused"):
            late = json.loads(said.partition("JSON:")[2] or "[]")
            failed |= {result["id"]: "error" in result for result in late}
            continue
        content = [
            block | {"is_error": failed[id]}
            if (id := block.get("tool_use_id")) in failed
            else block
            for block in message["content"]
        ]
        kept.insert(0, message | {"content": content})
    return kept


class Sessions(ManagedStandIn, Model):
    def _answer(self, request):
        if "max_tokens" in request:  # of a sub-agent
            return super()._answer(request)
        request = request | {"messages": _as_if_never_paused(request["messages"])}
        prompt, messages = _since_prompt(self.plan, request)
        fault = self.faults.pop((prompt, len(messages) // 2), None)
        if fault == "400":
            self.world.log("rejected", prompt)
            return Error(400, "invalid_request_error")
        if fault:
            self.world.kill()
        reply = reply_to(self.plan, request)
        if reply.stop_reason == "end_turn":  # A session has no search, and no citations.
            reply.content = [{"type": "text", "text": reply.content[-1]["text"]}]
        return reply

    def drain(self):
        """A session goes on without its client."""


def _accepted_plan(chance):
    while True:
        plan = draw_plan(chance, is_batch=False)
        main = plan.files[MAIN]
        if not main.keys() & {"steps", "handoffs", "guards", "import"}:
            del main["max_tokens"]
            main.get("stop", {}).pop("on_limit", None)
            return plan


def play(seed, folder):
    chance = random.Random(seed)
    plan = _accepted_plan(chance)
    with Sessions(plan) as model:
        world = World(folder, plan, model)
        chosen = {name: chance.choice(values) for name, values in BEHAVIOURS.items()}
        vars(model).update(chosen)
        try:
            played = history.History(world, Run(world, chance), chance)
            played.entry = Managed(world, chance)
            played.moves = [move for move in played.moves if move is not history.fork]
            played.play()
            assert len(model.sessions) == len(model.agents) == 1, "something was created twice"
            if not model.headers:  # No sub-agent has run, whose faults may hide a bill.
                assert played.entry.results[0]["usage"]["total_tokens"] == model.billed
        except Exception as error:
            error.add_note("\n".join([f"\nSeed {seed}, with {chosen}\n", *world.story]))
            raise
        finally:
            world.close()
