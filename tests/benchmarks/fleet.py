"""A batch over three workers while processes are killed and paused and both servers crash.

    python tests/benchmarks/fleet.py [--runs 300]

It needs `temporal` and PostgreSQL's `initdb` and `postgres`, and starts its own servers. The checks
use none of flowengine's code: they read OUT, the database's rows, a log that the unsafe tool
writes, and the bill of the stand-in for the model. The exit code is 1 if one fails.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.driver import Flow, wait_for
from support.fleet import Database, Fleet
from support.servers import Postgres, Temporal
from support.standin import StandIn, call, prompt, say, turn, use

WORKERS = 3
RUN_BUDGET = 10_000
# A run uses about 1,500 tokens, so the first batch budget runs out midway and the second suffices.
BATCH_BUDGETS_A_RUN = (1_000, 4_000)
# Every sixth order is one customer's, whose quota has room for about half of them.
BIG_CUSTOMER, QUOTA_AN_ORDER = "big", 800
PAUSE_SECONDS = 12  # longer than the fleet takes to hand a silent worker's runs to another
FAULTS = (
    *("kill", "pause", "restart_postgres", "kill_submitter", "kill"),
    *("pause", "restart_temporal", "kill", "pause", "kill"),
)
WORKFLOW = f"""
    inputs: {{order: {{type: string}}, customer: {{type: string}}}}
    prompt: "{{{{ inputs.order }}}}"
    max_tokens: 200
    tools:
      look_up: {{python: "shop.py:look_up", idempotent: true}}
      charge: {{python: "shop.py:charge"}}
    stop: {{token_budget: {RUN_BUDGET}}}
    quotas:
      customer: {{per: month, by: "{{{{ inputs.customer }}}}", token_budget: QUOTA}}
"""
TOOLS = '''
    import time

    def look_up(order: str) -> str:
        """Tell what an order costs."""
        time.sleep(0.2)
        return "12 dollars"

    def charge(order: str) -> str:
        """Charge the customer's card, which must never happen twice."""
        time.sleep(0.1)
        with open("effects.log", "a") as log:
            log.write(order + "\\n")
        time.sleep(0.1)
        return "charged"
'''


class Model(StandIn):
    """Looks an order up, charges it, and answers. It keeps a bill for each order."""

    def __init__(self, last_order):
        super().__init__(self._reply, keep_requests=False)
        self.bills, self._last_order = Counter(), last_order
        self.is_at_last_order, self.may_end = False, threading.Event()

    def _reply(self, request):
        if prompt(request) == self._last_order:  # The batch must not outrun the faults.
            self.is_at_last_order = True
            self.may_end.wait()
        tool = ("look_up", "charge", None)[turn(request)]
        return call(use(tool, order=prompt(request)), delay=0.2) if tool else say("done", delay=0.2)

    def bill(self, request, reply):
        message = super().bill(request, reply)
        with self.lock:
            self.bills[prompt(request)] += sum(message["usage"].values())
        return message


class Chaos:
    """Faults come at even steps of the batch's progress, so each meets runs in flight."""

    def __init__(self, runs, flow, postgres, temporal):
        self.runs, self.flow, self.postgres, self.temporal = runs, flow, postgres, temporal
        self.made, self._due = Counter(), deque(FAULTS)
        self._fleet, self._each = Fleet(flow, temporal), max(2, min(8, runs // 24))
        self._fleet.take_over_soon()
        self._workers = deque(self._new_worker() for _ in range(WORKERS))
        self._paused = {}

    def _new_worker(self):
        return self._fleet.worker("--concurrency", self._each)

    def batch(self, budget):
        """Run the batch command until it ends by itself."""
        self._budget = budget
        self._submit()
        deadline = time.monotonic() + 300 + self.runs
        while self._submitter.poll() is None or self._paused:
            assert time.monotonic() < deadline, "the batch never ended"
            for worker, until in list(self._paused.items()):
                if time.monotonic() > until:
                    worker.send_signal(signal.SIGCONT)
                    del self._paused[worker]
                    self._workers.append(worker)
            next_at = 0.8 * self.runs * (self.made.total() + 1) / len(FAULTS)
            is_due = len(self.flow.effects()) >= next_at or self.flow.api.is_at_last_order
            if not self._due:
                self.flow.api.may_end.set()
            elif is_due and self._workers and self._submitter.poll() is None:
                self.made[self._due[0]] += 1
                getattr(self, f"_{self._due.popleft()}")()
            time.sleep(0.02)
        log = (self.flow.folder / "batch.log").read_text()
        assert self._submitter.returncode in (0, 1) and "Traceback" not in log, log

    def _submit(self):
        words = ["batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl", *self._fleet.flag]
        words += ["--token-budget", self._budget, "--concurrency", WORKERS * self._each]
        with open(self.flow.folder / "batch.log", "a") as log:
            self._submitter = self.flow.start(*words, stdout=subprocess.DEVNULL, stderr=log)

    def _kill(self):
        self._workers.popleft().kill()
        self._workers.append(self._new_worker())

    def _pause(self):
        worker = self._workers.popleft()
        worker.send_signal(signal.SIGSTOP)
        self._paused[worker] = time.monotonic() + PAUSE_SECONDS

    def _kill_submitter(self):
        self._submitter.kill()
        self._submitter.wait()
        self._submit()

    def _restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()

    def _restart_temporal(self):
        self.temporal.stop()
        self.temporal.start()

    def end(self):
        """Let a worker that has woken up do its worst before anything is counted."""
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            assert wait_for(lambda worker=worker: worker.poll() is not None, 60)
            assert worker.returncode == 0, self._fleet.log(worker)


def ending(result):
    return result["status"] + (f" ({result['reason']})" if result.get("reason") else "")


def judge(orders, flow, database, model, bills, quota):
    """Each check as (whether it holds, what was seen)."""
    out = [json.loads(line) for line in (flow.folder / "out.jsonl").read_text().splitlines()]
    events, charges = database.events(), Counter(flow.effects())
    started = [(e["inputs"]["order"], e["run"]) for e in events if e["type"] == "run_started"]
    last = {event["run"]: event for event in events}
    traced = {order: last[run] for order, run in started if last[run]["type"] == "run_finished"}
    rows = dict(zip(orders, out, strict=True))
    lost = [o for o in orders if o not in traced or ending(traced[o]) != ending(rows[o])]
    unpaid = [o for o in orders if rows[o]["status"] == "completed" and not charges[o]]
    endings, twice = Counter(map(ending, out)), [o for o in orders if charges[o] > 1]
    resumes, most = sum(event["type"] == "run_resumed" for event in events), model.bills.most_common
    big = [order for order, customer in orders.items() if customer == BIG_CUSTOMER]
    big_bill = sum(model.bills[order] for order in big)
    stopped = {order for order in orders if rows[order]["reason"] == "quota"}
    return {
        "every run completes, waits in doubt or meets its quota": (
            endings.keys() <= {"completed", "waiting (in_doubt)", "stopped (quota)"},
            ", ".join(f"{count} {name}" for name, count in endings.most_common()),
        ),
        "none is lost": (
            len(started) == len(orders) and not lost and not unpaid,
            f"{len(started)} traces, {len(lost) + len(unpaid)} lost, {resumes} resumes, "
            f"{len(events):,} events",
        ),
        "no unsafe tool ran twice": (not twice, f"{len(charges)} charged, {len(twice)} twice"),
        "no budget is passed": (
            all(billed <= budget for billed, budget in bills) and most(1)[0][1] <= RUN_BUDGET,
            "batch "
            + ", then ".join(f"{billed:,} of {budget:,}" for billed, budget in bills)
            + f" tokens; dearest run {most(1)[0][1]:,} of {RUN_BUDGET:,}",
        ),
        "the quota is met, and not exceeded": (
            big_bill <= quota and bool(stopped) and stopped <= set(big),
            f"{big_bill:,} of {quota:,} tokens, {len(stopped)} of {len(big)} orders stopped",
        ),
    }


def chaos_run(runs, flow, model, postgres, temporal):
    database = Database(postgres.new_database())
    flow.env["FLOW_DATABASE_URL"] = database.url
    orders = {f"order-{n}": BIG_CUSTOMER if n % 6 == 0 else f"c{n}" for n in range(runs)}
    orders[f"order-{runs - 1}"] = "last"  # The faults wait for its call.
    rows = ({"order": order, "customer": customer} for order, customer in orders.items())
    flow.write("".join(json.dumps(row) + "\n" for row in rows), "rows.jsonl")
    quota = QUOTA_AN_ORDER * runs // 6
    flow.write(WORKFLOW.replace("QUOTA", str(quota)))
    flow.write(TOOLS, "shop.py")
    chaos, bills, began = Chaos(runs, flow, postgres, temporal), [], time.monotonic()
    for tokens in BATCH_BUDGETS_A_RUN:
        chaos.batch(tokens * runs)
        bills.append((model.billed, tokens * runs))
    seconds = time.monotonic() - began
    chaos.end()
    bills[-1] = model.billed, bills[-1][1]
    made = ", ".join(f"{count} {name}" for name, count in chaos.made.items())
    faults = chaos.made == Counter(FAULTS), f"{made}, in {seconds:.0f} s"
    return {"every fault was made": faults, **judge(orders, flow, database, model, bills, quota)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=300)
    if (runs := parser.parse_args().runs) < 48:
        parser.error("--runs takes 48 or more, so that each fault meets other runs")
    with (
        tempfile.TemporaryDirectory() as folder,
        Model(f"order-{runs - 1}") as model,
        Postgres() as postgres,
        Temporal() as temporal,
    ):
        flow = Flow(Path(folder), model)
        try:
            checks = chaos_run(runs, flow, model, postgres, temporal)
        finally:
            flow.close()
    for name, (holds, seen) in checks.items():
        print(f"{'ok    ' if holds else 'FAILED'} {name}: {seen}")
    return 0 if all(holds for holds, _ in checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
