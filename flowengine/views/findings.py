"""Problems that are easy to overlook in a trace, each with its address."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from flowengine.text import counted
from flowengine.trace.events import (
    FAILED_OUTCOMES,
    ModelFailed,
    Notified,
    StepFinished,
    ToolFinished,
)
from flowengine.trace.requests import shown_text, was_cut
from flowengine.trace.tally import total_tokens
from flowengine.values import as_text
from flowengine.views.node import Node
from flowengine.views.tree import Tree
from flowengine.views.tries import lost_tries, repeated_tries, unpaid_at
from flowengine.views.wording import fallback, gist, notice

_MIN_REPEATS = 3
_LARGE_RESULT_CHARACTERS = 20_000
_CACHEABLE_TOKENS = 4096  # Shorter prompts may be below what a provider caches at all.
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded")


@dataclass
class Finding:
    kind: str
    at: str
    message: str
    also: list[str] = field(default_factory=list)  # further addresses with the same finding
    #: By address, what is to be said there if that is not `message`.
    messages: dict[str, str] = field(default_factory=dict)


def findings(tree: Tree) -> list[Finding]:
    """The items of a `for_each` share one finding."""
    nodes = list(tree.root.walk())
    calls = [node for node in nodes if node.result]
    agents = [node for node in nodes if any(child.kind == "turn" for child in node.children)]
    return [
        *_merged(found for agent in agents for found in _cut_short(agent)),
        *_failing_tools(calls),
        *_merged(found for agent in agents for found in _repeated_calls(agent)),
        *_merged(found for agent in agents for found in _large_results(agent)),
        *_merged(found for agent in agents for found in _cold_cache(agent)),
        *_merged(_passed_over(nodes)),
        *_merged(_fallbacks(nodes)),
        *_retried_requests(nodes),
        *_merged(_lost_requests(nodes)),
        *_merged(_rerun_calls(nodes)),
        *_merged(_failed_notices(tree)),
    ]


#: A finding, and the key by which duplicates are merged.
_Keyed = tuple[object, Finding]


def _merged(found: Iterable[_Keyed]) -> list[Finding]:
    first: dict[object, Finding] = {}
    for key, finding in found:
        if first.setdefault(key, finding) is not finding:
            places = [finding.at, *finding.also]
            first[key].also += places
            if finding.message != first[key].message:
                first[key].messages |= dict.fromkeys(places, finding.message)
    return list(first.values())


def _step_of(node: Node) -> str:
    return node.outline.id if node.outline else node.at


def _cut_short(agent: Node) -> Iterator[_Keyed]:
    for turn in agent.children:
        if turn.reply and turn.reply.stop_reason in _CUT_SHORT:
            why, asked = "the model's context window is full", turn.request
            if turn.reply.stop_reason == "max_tokens":
                limit = f" ({asked.max_tokens:,})" if asked else ""
                why = f"it reached `max_tokens`{limit}"
                why += f", which `{asked.lowered_by}` lowered" if asked and asked.lowered_by else ""
            yield _step_of(agent), Finding("cut_short", turn.at, f"The reply was cut short: {why}.")


def _failing_tools(calls: list[Node]) -> Iterator[Finding]:
    tries: dict[str | None, list[tuple[Node, str | None]]] = defaultdict(list)
    for call in calls:
        for event in call.events:
            if isinstance(event, ToolFinished):
                has_failed = event.outcome in FAILED_OUTCOMES
                tries[call.tool].append((call, as_text(event.output) if has_failed else None))
    for tool, made in tries.items():
        failed = [(call, error) for call, error in made if error is not None]
        runs = groupby(made, key=lambda found: found[1] is not None)
        streak = max((len(list(run)) for is_failure, run in runs if is_failure), default=0)
        if streak >= _MIN_REPEATS or (len(failed) >= 2 and len(failed) * 2 > len(made)):
            first, *rest = dict.fromkeys(call.at for call, _ in failed)
            share = f"{len(failed):,} of {counted(len(made), 'call')}"
            last = failed[-1][1]
            message = f"`{tool}` failed in {share}, last with: {gist(last, 160)}"
            errors = {call.at: error for call, error in failed}
            others = _other_errors(errors, last, f"`{tool}` failed in {share}, here with")
            yield Finding("failing_tool", first, message, rest, others)


def _other_errors(errors: dict[str, str], told: str, lead: str) -> dict[str, str]:
    return {at: f"{lead}: {gist(error, 160)}" for at, error in errors.items() if error != told}


def _repeated_calls(agent: Node) -> Iterator[_Keyed]:
    """A user's next message is a reason to make a call again."""
    same: dict[tuple[str | None, str, int], list[Node]] = defaultdict(list)
    messages = 0
    for turn in agent.children:
        messages += turn.kind == "message"
        for call in turn.children:
            if call.result:
                same[call.tool, json.dumps(call.arguments, sort_keys=True), messages].append(call)
    for (tool, _, _), (first, *rest) in same.items():
        if len(rest) + 1 >= _MIN_REPEATS:
            message = f"`{tool}` was called {len(rest) + 1:,} times with the same arguments"
            unchanged = all(call.output == first.output for call in rest)
            message += ", and gave the same result each time." if unchanged else "."
            also = [call.at for call in rest]
            yield (_step_of(agent), tool), Finding("repeated_call", first.at, message, also)


def _large_results(agent: Node) -> Iterator[_Keyed]:
    asked = [turn for turn in agent.children if turn.request]
    # A hand-off carries the results on, and a summary does not.
    turns = list(zip(asked, accumulate(int(turn.follows_summary) for turn in asked), strict=True))
    later_in = Counter(segment for _, segment in turns)
    for turn, segment in turns:
        later_in[segment] -= 1
        for call in turn.children:
            if call.result is None:
                continue
            size, is_cut = len(shown_text(call.result)), was_cut(call.result)
            if size < _LARGE_RESULT_CHARACTERS and not is_cut:
                continue
            message = f"`{call.tool}` put {counted(size, 'character')} into the context"
            if is_cut:
                message += f", cut from {len(as_text(call.output)):,} by `max_result`"
            if (later := later_in[segment]) > 1:
                message += f", and {later:,} later requests carried them"
            yield (_step_of(agent), call.tool), Finding("large_result", call.at, f"{message}.")


def _cold_cache(agent: Node) -> Iterator[_Keyed]:
    turns = [t for t in agent.children if t.reply and not t.reused and t.reply.cost_usd != 0]
    paid = [turn.reply for turn in turns if turn.reply]
    # Another agent or model starts with a cache of its own.
    owners = {turn.at: (turn.agent, turn.model) for turn in turns}
    if any(reply.usage.get("cache_read_input_tokens") for reply in paid):
        return
    sent = [total_tokens(reply.usage) - reply.usage.get("output_tokens", 0) for reply in paid]
    missed = [
        (reply, before)
        for earlier, before, reply in zip(paid, sent, paid[1:], strict=False)
        if owners[earlier.at] == owners[reply.at]
        and (before >= _CACHEABLE_TOKENS or earlier.usage.get("cache_creation_input_tokens"))
    ]
    if len(missed) >= 2:
        again = counted(sum(tokens for _, tokens in missed), "token")
        message = f"The prompt cache never hit in {len(paid):,} turns: {again} were paid for again."
        yield _step_of(agent), Finding("cold_cache", missed[0][0].at, message)


def _passed_over(nodes: list[Node]) -> Iterator[_Keyed]:
    for node in nodes:
        last = node.events[-1] if node.events else None
        is_tolerated = isinstance(last, StepFinished) and last.settled and node.outline
        if is_tolerated and node.status in ("failed", "stopped"):
            why = gist(node.error or node.reason or "", 160)
            message = f"It {node.status}, and `on_error: continue` let the run go on: {why}"
            yield _step_of(node), Finding("passed_over", node.at, message)


def _fallbacks(nodes: list[Node]) -> Iterator[_Keyed]:
    for turn in nodes:
        for models, fell in {(fell.model, fell.to): fell for fell in turn.fallbacks}.items():
            yield models, Finding("fallback", turn.at, fallback(fell))


def _retried_requests(nodes: list[Node]) -> Iterator[Finding]:
    failed = (event for node in nodes for event in node.events if isinstance(event, ModelFailed))
    retried = [event for event in failed if event.retry_in is not None]
    if len(retried) >= _MIN_REPEATS:
        first, *rest = dict.fromkeys(event.at for event in retried)
        last, lead = (
            retried[-1].error,
            f"{len(retried):,} model requests failed and were sent again",
        )
        others = _other_errors({x.at: x.error for x in retried}, last, f"{lead}, here after")
        message = f"{lead}, last after: {gist(last, 160)}"
        yield Finding("retried_request", first, message, rest, others)


def _lost_requests(nodes: list[Node]) -> Iterator[_Keyed]:
    for turn in nodes:
        if turn.kind == "turn" and (lost := lost_tries(turn)):
            message = (
                f"{counted(len(lost), 'request')} left no reply in the trace, and may have been"
                f" billed. Budgets count what was reserved: {unpaid_at(turn).reserved_in_words()}."
            )
            yield None, Finding("lost_request", turn.at, message)


def _rerun_calls(nodes: list[Node]) -> Iterator[_Keyed]:
    for call in nodes:
        if call.kind == "call" and repeated_tries(call):
            message = f"`{call.tool}` was cut off with no result, and was run again."
            yield call.tool, Finding("rerun_call", call.at, message)


def _failed_notices(tree: Tree) -> Iterator[_Keyed]:
    notices = (event for event in tree.root.events if isinstance(event, Notified))
    for last in {tuple(event.waits): event for event in notices}.values():
        is_under_way = last.outcome is None and tree.root.status == "running"
        if last.outcome != "ok" and last.waits and not is_under_way:
            yield None, Finding("failed_notice", last.waits[0], notice(last), last.waits[1:])
