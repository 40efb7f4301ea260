"""Traces written event by event, for tests of the views that need no run."""

from flowengine.trace import events as e
from flowengine.trace.codec import Trace, to_line
from flowengine.trace.journal import timestamp
from flowengine.trace.tally import Tally
from flowengine.views.report import Report
from flowengine.views.styled import rendered

NOON = 1_767_268_800  # 2026-01-01, UTC


def outline(name, kind="agent", line=2, **more):
    return e.StepOutline(
        id=f"w.yaml#{name}", name=name, kind=kind, file="w.yaml", lines=(line, line), **more
    )


class Story:
    """Each event comes a second after the last."""

    def __init__(self, run="r1", *steps, name="w", began=NOON, **start):
        self.run, self.events, self.now = run, [], began
        sources, steps = {"w.yaml": "model: m\nprompt: go\n"}, list(steps or [outline("main")])
        about = {"run": run, "name": name, "workflow": f"{name}.yaml" if name != "w" else "w.yaml"}
        self.add(
            e.RunStarted(format=1, inputs={}, sources=sources, outline=steps, **about, **start)
        )

    def add(self, event, after=1):
        self.now += after
        event.seq, event.time = len(self.events) + 1, timestamp(self.now)
        self.events.append(event)
        return self

    def begin(self, at="main", kind="agent", items=None):
        step = "w.yaml#" + at.rpartition("/")[2].partition("[")[0]
        return self.add(e.StepStarted(at=at, step=step, kind=kind, items=items))

    def end(self, at="main", status="completed", settled=True, **more):
        step = "w.yaml#" + at.rpartition("/")[2].partition("[")[0]
        return self.add(e.StepFinished(at=at, step=step, status=status, settled=settled, **more))

    def ask(self, at, prompt=None):
        added = [{"text": prompt}] if prompt else []
        about = {"model": "claude-x", "parts": {}, "digest": "d", "max_tokens": 100}
        return self.add(e.ModelRequested(at=at, added=added, **about))

    def turn(self, at, text="ok", stop="end_turn", prompt=None, cost=0.01, reused=False, **usage):
        usage = {"input_tokens": 90, "output_tokens": 10, **usage}
        about = {"stop_reason": stop, "usage": usage, "cost_usd": cost, "reused": reused}
        content = [{"type": "text", "text": text}]
        return self.ask(at, prompt).add(e.ModelReply(at=at, content=content, seconds=1, **about))

    def call(self, at, tool="look", output="seen", outcome="ok", **arguments):
        self.add(e.ToolStarted(at=at, tool=tool, arguments=arguments, digest="d", key="k"))
        return self.add(
            e.ToolFinished(at=at, tool=tool, digest="d", outcome=outcome, output=output)
        )

    def finish(self, status="completed", **more):
        tally = Tally()
        tally.history(self.events)
        totals = {"turns": tally.turns, "usage": tally.usage, "cost_usd": tally.cost_usd}
        return self.add(e.RunFinished(status=status, **totals, **more))

    def report(self):
        return Report(Trace("trace.jsonl", self.events), self.run)

    def save(self, folder):
        path = folder / ".flow" / "runs" / self.run / "trace.jsonl"
        path.parent.mkdir(parents=True)
        path.write_bytes(b"".join(map(to_line, self.events)))
        return path


def plain(lines):
    return "\n".join(rendered(line, colour=False) for line in lines)
