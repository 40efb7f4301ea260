"""A trace's tree, with each event's place on the tree's clock."""

import time

from flowengine.trace.codec import Trace
from flowengine.trace.events import Event
from flowengine.values import Json
from flowengine.views.node import Node
from flowengine.views.tree import Tree
from flowengine.views.tries import unpaid_by_node


class Timeline:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.tree = trace, Tree()
        self.pauses: list[Json] = []
        self._clock: dict[int, float] = {}
        for event in trace.events:
            before, resumes = self.tree.clock.last_time, self.tree.resumes
            self.tree.add(event)
            self._clock[id(event)] = round(self.tree.clock.seconds, 4)
            if self.tree.resumes > resumes:
                seconds = max(0.0, self.tree.clock.last_time - before) if before else 0.0
                self.pauses.append({"at": self.clock(event), "seconds": seconds})
        self.tree.settle(trace.status)
        self.unpaid = unpaid_by_node(self.tree)
        #: A live run is measured up to this moment, since the epoch.
        self.now = time.time() if trace.status == "running" else None

    def end(self, node: Node) -> float:
        if node not in self.tree.running:
            return node.end
        return self.tree.running[node] + self.tree.seconds(node, self.now) - node.seconds

    def clock(self, event: Event) -> float:
        return self._clock[id(event)]
