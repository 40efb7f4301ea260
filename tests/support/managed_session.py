"""A session of the stand-in for Managed Agents: its loop, its events and its bill."""

import threading
import uuid
from datetime import UTC, datetime

from support.standin import Error, count, text

PRICES = {"input_tokens": 3e-6, "output_tokens": 15e-6}
DOLLARS_A_SECOND = 0.08 / 3600
NO_CACHE = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
SENT = {
    "user.message": ("content", ""),
    "user.custom_tool_result": ("custom_tool_use_id", "content is_error"),
    "user.tool_confirmation": ("tool_use_id result", "deny_message"),
    "user.interrupt": ("", ""),
}


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def only(fields, required, optional=""):
    need(set(required.split()) <= fields.keys(), f"{required} are required in {fields}")
    extra = fields.keys() - {*required.split(), *optional.split()}
    need(not extra, f"{sorted(extra)}: extra inputs are not permitted")
    return fields


def now():
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _cents(budget):
    amount = only(only(budget, "type max_list_cost")["max_list_cost"], "amount currency")["amount"]
    need(isinstance(amount, str) and amount.isdigit() and int(amount), "whole cents, above zero")
    return int(amount)


class Session:
    """Its methods are called with the stand-in's lock held, but for `_work`."""

    def __init__(self, api, fields):
        self.api, self.fields, self.agent = api, fields, fields["agent"]
        self.cents = _cents(fields["budget"]) if fields.get("budget") else None
        self.events, self.streams, self.messages = [], [], []
        self.open = {}  # calls by id, each with what it waits for
        self.usage, self.seconds = dict.fromkeys(PRICES, 0), 0.0
        self.status, self.is_due, self.is_working = "idle", False, False
        self.interrupted, self.held_back = threading.Event(), None

    @property
    def dollars(self):
        tokens = sum(self.usage[name] * price for name, price in PRICES.items())
        return tokens + self.seconds * DOLLARS_A_SECOND

    @property
    def is_at_cap(self):
        return self.cents is not None and self.dollars * 100 >= self.cents

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def shown(self):
        lists = {name: [] for name in ("outcome_evaluations", "resources", "vault_ids")}
        state = {"status": self.status, "stats": {}, "usage": self._totals()}
        return self.fields | lists | state | {"async_tools": {"type": "disabled"}}

    def _totals(self):
        cost = {"amount": str(round(self.dollars * 100)), "currency": "USD"}
        return self.usage | {"active_seconds": self.seconds, "list_cost": cost}

    def emit(self, kind, **fields):
        event = {"type": kind, "id": f"sevt_{uuid.uuid4().hex}", "processed_at": now(), **fields}
        self.events.append(event)
        for stream in self.streams:
            stream.put(event)
        return event

    def _idle(self, reason, **more):
        self.status = "idle"
        self.emit("session.usage", usage=self._totals())
        self.emit("session.status_idle", stop_reason={"type": reason, **more})

    def update(self, body):
        budget = only(body, "budget")["budget"]
        need(self.cents is not None, "budget_create_only")
        need(budget is None or _cents(budget) > self.dollars * 100, "budget_not_raised")
        self.fields["budget"], self.cents = budget, budget and _cents(budget)
        self._go_on()
        return self.shown()

    def receive(self, events):
        received = []
        for event in events:
            kind, fields = event["type"], {k: v for k, v in event.items() if k != "type"}
            only(fields, *SENT[kind])
            self._check(kind, fields)
            received.append(self.emit(kind, **fields))
            getattr(self, f"_{kind.removeprefix('user.')}")(fields)
        self._go_on()
        return received

    def _check(self, kind, event):
        for block in event.get("content", ()):
            need(block["type"] != "text" or block["text"].strip(), "text must not be empty")
        if kind == "user.message":
            need(not self.open and not self.is_working, "the agent has not ended its turn")
            need(not self.is_at_cap, "the session has reached its budget")
        elif kind != "user.interrupt":
            call = event.get("custom_tool_use_id") or event["tool_use_id"]
            need(call in self.open and self.open[call][0] == kind, f"{call} takes no {kind}")
            need(event.get("result") == "deny" or "deny_message" not in event, "deny_message")

    def _message(self, event):
        self.messages.append({"role": "user", "content": event["content"]})
        self.is_due = True

    def _custom_tool_result(self, event):
        self._answer(event["custom_tool_use_id"], event.get("content"), event.get("is_error"))

    def _tool_confirmation(self, event):
        call = self.open[event["tool_use_id"]][1]
        if event["result"] == "deny":
            self._close(call, event.get("deny_message", "denied"), is_error=True)
        elif call["type"] == "agent.tool_use":
            self._run_hosted(call)
        else:
            self.open[call["id"]] = "user.custom_tool_result", call

    def _interrupt(self, event):
        for _, call in list(self.open.values()):
            self._close(call, "interrupted", is_error=True)
        self.is_due = False
        if self.is_working:
            self.interrupted.set()
        else:
            self._idle("end_turn")

    def _answer(self, call, content, is_error):
        self.open.pop(call, None)
        if self.messages[-1]["role"] == "assistant":
            self.messages.append({"role": "user", "content": []})
        result = {"type": "tool_result", "tool_use_id": call, "content": content}
        self.messages[-1]["content"].append(result | {"is_error": bool(is_error)})

    def _close(self, call, output, is_error=False):
        result = {"content": [text(output)], "is_error": is_error}
        if call["type"] == "agent.tool_use":
            self.emit("agent.tool_result", tool_use_id=call["id"], **result)
        else:
            self.emit("user.custom_tool_result", custom_tool_use_id=call["id"], **result)
        self._answer(call["id"], result["content"], is_error)

    def _run_hosted(self, call):
        self.api.hosted_calls.append((call["name"], call["input"]))
        self._close(call, f"ran {call['name']}")

    def _go_on(self):
        if self.is_working:
            return
        if self.held_back and not self.open:
            self.emit("span.model_request_end", **self.held_back)
            self.held_back = None
        if self.open:
            if self.api.idles or self.api.permission is None:
                self._idle("requires_action", event_ids=list(self.open))
        elif self.is_due and self.is_at_cap:
            self._idle("budget_reached")
        elif self.is_due:
            if self.status != "running":
                self.status = "running"
                self.emit("session.status_running")
            self.is_working = True
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self):
        api = self.api
        with api.lock:
            start = self.emit("span.model_request_start")["id"] if api.has_starts else "none"
            request = {"model": self.agent["model"]["id"], "messages": list(self.messages)}
            request |= {"system": self.agent["system"], "tools": self.agent["tools"]}
            api.calls += 1
            api.requests.append(request)
        reply = api.script(request)
        has_failed = isinstance(reply, Error)
        self.interrupted.wait(0 if has_failed else reply.delay)
        with api.lock:
            usage = dict.fromkeys(PRICES, 0)
            if not has_failed:
                usage = {"input_tokens": count(request), "output_tokens": reply.output_tokens}
            self.usage = {name: self.usage[name] + usage[name] for name in usage}
            self.seconds += api.seconds_a_request
            api.billed += sum(usage.values())
            end = {"model_request_start_id": start, "model_usage": usage | NO_CACHE}
            self.is_working = False
            if has_failed or self.interrupted.is_set():
                self.emit("span.model_request_end", **end, is_error=True)
                self._give_up(reply)
            else:
                self._output(reply, end)

    def _give_up(self, reply):
        self.interrupted.clear()
        self.is_due = False
        if isinstance(reply, Error):
            error = {"type": "unknown_error", "message": reply.message}
            self.emit("session.error", error=error | {"retry_status": {"type": "exhausted"}})
        self._idle("retries_exhausted" if isinstance(reply, Error) else "end_turn")

    def _output(self, reply, end):
        if self.api.usage_first:
            self.emit("span.model_request_end", **end)
        content, calls = [], []
        for block in reply.content:
            if block["type"] == "tool_use":
                calls.append(self._call(block))
                block = block | {"id": calls[-1]["id"]}
            else:
                self.emit("agent.message", content=[block])
            content.append(block)
        if self.api.usage_waits and calls:
            self.held_back = end
        elif not self.api.usage_first:
            self.emit("span.model_request_end", **end)
        self.messages.append({"role": "assistant", "content": content})
        for call in calls:
            permission = call.get("evaluated_permission")
            if permission == "deny":
                self._close(call, "not allowed", is_error=True)
            elif permission == "ask":
                self.open[call["id"]] = "user.tool_confirmation", call
            elif call["type"] == "agent.tool_use":
                self._run_hosted(call)
            else:
                self.open[call["id"]] = "user.custom_tool_result", call
        self.is_due = bool(calls)
        if calls:
            self._go_on()
        else:
            self._idle("refusal" if reply.stop_reason == "refusal" else "end_turn")

    def _call(self, block):
        tools, fields = self.agent["tools"], {"name": block["name"], "input": block["input"]}
        if any(tool.get("name") == block["name"] for tool in tools):
            if self.api.permission:
                fields["evaluated_permission"] = self.api.permission
            return self.emit("agent.custom_tool_use", **fields)
        permission = "deny"
        for toolset in (tool for tool in tools if "configs" in tool):
            own = (config for config in toolset["configs"] if config["name"] == block["name"])
            if (config := next(own, toolset["default_config"]))["enabled"]:
                permission = config["permission_policy"]["type"].removeprefix("always_")
        return self.emit("agent.tool_use", **fields, evaluated_permission=permission)
