"""The stand-in API. It answers as the plan says, and checks each request as it arrives."""

import json
import re
import socket
import threading
from collections import Counter, defaultdict

from support.batches_standin import BatchesStandIn
from support.combinations.plan import arguments_for, within, word_of
from support.combinations.workflows import MAX_TOKENS, PRICES, SPARE, SPARE_PRICES, TOOLS
from support.standin import Error, blocks, call, say, text, use, words

OUTPUT_TOKENS = MAX_TOKENS - 10  # Near what is reserved, so that an overrun shows.
FAULTS = ("400", "billed 504", "cut stream", "overloaded", "kill")
PREAMBLE = "Let me look."


def _summary(prompt, messages):
    turns = [
        [[b["name"], b["input"]] for b in m if b["type"] == "tool_use"] for m in messages[:-1:2]
    ]
    return json.dumps([prompt, turns])


def _unfolded(opening):
    """The prompt and the messages that the first message after a summary stands for."""
    prompt, turns = json.loads(re.search("<summary>\n(.*)\n", opening)[1])
    turns = [[(name, arguments, "result") for name, arguments in calls] for calls in turns]
    carried = re.findall(r"<call>\n(\S+) (.*)\n</call>\n\n<(\w+)>", opening)
    turns.append([(name, json.loads(arguments), how) for name, arguments, how in carried])
    messages = []
    for calls in turns:
        uses = [use(name, **arguments) for name, arguments, _ in calls]
        pairs = zip(uses, calls, strict=True)
        told = [{"tool_use_id": u["id"], "is_error": how == "error"} for u, (*_, how) in pairs]
        messages += [uses, [block | {"type": "tool_result"} for block in told]]
    return prompt, messages


def _since_prompt(plan, request):
    """The last prompt, and the blocks of each message after it."""
    messages = [blocks(message["content"]) for message in request["messages"]]
    messages = [message for message in messages if words(message) != "aside"]
    for at in reversed(range(len(messages))):
        for block in reversed(messages[at]):
            if block.get("text") in plan.turns:
                return block["text"], messages[at + 1 :]
            if "<summary>" in block.get("text", ""):
                prompt, unfolded = _unfolded(block["text"])
                return prompt, unfolded + messages[at + 1 :]
    raise LookupError(f"no prompt of the plan is in {request['messages']}")


def _is_wrap_up(request):
    return request.get("tool_choice", {}).get("type") == "none"


def reply_to(plan, request):
    """A call that gave an error is asked for once more, as a real model might."""
    prompt, messages = _since_prompt(plan, request)
    if "the summary alone" in words(request["messages"][-1]["content"]):
        return say(_summary(prompt, messages), output_tokens=OUTPUT_TOKENS)
    uses = {b["id"]: b for message in messages for b in message if b["type"] == "tool_use"}
    transfers = [t["name"] for t in request.get("tools", ()) if t["name"].startswith("transfer_to")]
    if transfers and not _is_wrap_up(request):
        return call(use(transfers[0]) | {"id": "toolu_transfer"}, output_tokens=OUTPUT_TOKENS)
    asked = Counter(word_of(block["input"]) for block in uses.values() if block["input"])
    errors = [uses[b["tool_use_id"]] for m in messages[-1:] for b in m if b.get("is_error")]
    again = [(block["name"], word_of(block["input"])) for block in errors]
    again = [(tool, word) for tool, word in again if tool in TOOLS and asked[word] == 1]
    calls = again or next((calls for calls in plan.turns[prompt] if not asked[calls[0][1]]), None)
    if not calls or _is_wrap_up(request):
        reply = say(f"done with {prompt}", output_tokens=OUTPUT_TOKENS)
        if ord(prompt[-1]) % 2:
            found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
            cited = reply.content[0] | {"citations": [{"url": f"https://a.example/{prompt}"}]}
            reply.content = [text(PREAMBLE), found, cited]
        return reply
    content = [
        use(tool, **arguments_for(tool, word))
        | {"id": f"toolu_{word.replace('.', '_')}_{asked[word]}"}
        for tool, word in calls
    ]
    return call(*content, output_tokens=OUTPUT_TOKENS)


class Model(BatchesStandIn):
    def __init__(self, plan):
        super().__init__(self._answer)
        self.plan, self.world = plan, None
        self.faults = {}  # (prompt, replies so far): one of FAULTS
        self.outages = set()  # as those, for as long as the first model is asked
        self.broken = []  # promises, since an assertion in a handler's thread would be lost
        self.spent = defaultdict(Counter)  # (a limit's setting, scope): the bill by its key
        self.replies = defaultdict(list)  # request: the ids of its whole replies
        self.recorded = set()
        self._handlers = []

    def _answer(self, request):
        prompt, messages = _since_prompt(self.plan, request)
        turn = len(messages) // 2
        if earlier := self.replies.get(self._identity(request)):
            self.note_recorded()
            if self.recorded.intersection(earlier):
                self.broken.append(f"turn {turn + 1} of {prompt} was recorded, and sent again")
        if _is_wrap_up(request):
            self.world.log("wrapped", prompt)
        for limit in self.plan.limits:
            applies = limit.key == "max_turns" and prompt in limit.scopes
            if applies and turn >= limit.amount + _is_wrap_up(request):
                self.broken.append(f"{prompt} took turn {turn + 1} under {limit}")
        reply = reply_to(self.plan, request)
        if (prompt, turn) in self.outages and request["model"] != SPARE:
            return Error(529, "overloaded_error", "Try again in 1ms.")
        match self.faults.pop((prompt, turn), None):
            case "400":
                self.world.log("rejected", prompt)
                return Error(400, "invalid_request_error")
            case "billed 504":
                reply.fault = "cut"  # Nobody gets it.
                if request.get("stream"):  # A batch bills only what succeeds.
                    self.bill(request, reply)
                return Error(504, "timeout_error", headers={"retry-after-ms": "1"})
            case "too long":
                return Error(400, "invalid_request_error", "prompt is too long")
            case "overloaded":
                return Error(529, "overloaded_error", "Try again in 1ms.")
            case "cut stream":
                reply.fault = "cut"
            case "kill":
                self.world.kill()
        return reply

    def _identity(self, request):
        return json.dumps([request["messages"], _is_wrap_up(request)])

    def bill(self, request, reply):
        message = super().bill(request, reply)
        usage, (prompt, _) = message["usage"], _since_prompt(self.plan, request)
        prices = SPARE_PRICES if request["model"] == SPARE else PRICES
        dollars = (
            usage["input_tokens"] * prices["input"]
            + usage["output_tokens"] * prices["output"]
            + usage["cache_read_input_tokens"] * prices["cache_read"]
            + usage["cache_creation_input_tokens"] * prices["cache_write"]
        ) / (1e6 if request.get("stream") else 2e6)
        charge = {"token_budget": sum(usage.values()), "cost_budget": dollars}
        with self.lock:
            if message["stop_reason"] != "max_tokens" and not reply.fault:
                self.replies[self._identity(request)].append(message["id"])
            for limit in self.plan.limits:
                for scope in limit.scopes:
                    if limit.key in charge and within(prompt, scope):
                        spent = self.spent[limit.setting, scope]
                        spent[limit.key] += charge[limit.key]
                        if spent[limit.key] > limit.amount + 1e-9:
                            self.broken.append(f"{spent[limit.key]} was billed under {limit}")
        return message

    def note_recorded(self):
        """Remembers which replies the store holds, since a prune may take them."""
        stored = self.world.stored()
        with self.lock:
            ids = [id for ids in self.replies.values() for id in ids]
        self.recorded.update(id for id in ids if id.encode() in stored)

    def begin_fork(self):
        """A fork has the workflow's budgets afresh, but not a batch's, nor a quota."""
        for setting, scope in list(self.spent):
            if setting and not setting.startswith("quotas."):
                del self.spent[setting, scope]

    def process_request(self, request, client_address):
        work = self.process_request_thread
        handler = threading.Thread(target=work, args=(request, client_address), daemon=True)
        handler.start()
        self._handlers.append(handler)

    def drain(self):
        """Waits until all that dead processes sent is billed. Connections are accepted in order."""
        for _ in range(2):
            with socket.create_connection(self.server_address) as probe:
                probe.shutdown(socket.SHUT_WR)
                probe.recv(1)
        while self._handlers:
            self._handlers.pop().join()
