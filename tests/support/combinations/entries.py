"""The entry points. Each keeps `results`: how its runs stand, in the shape of `--json`."""

import http.client
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from support.combinations.plan import MAIN, word_of

EXITS = {"completed": 0, "failed": 1, "invalid": 2, "stopped": 3, "waiting": 4}


def cut_off(run=None):
    return {"run": run, "status": "interrupted"}


class Run:
    """`flow run` and `flow resume`."""

    gives_functions = False

    def __init__(self, world, chance):
        self.world, self.chance, self.file = world, chance, MAIN
        self.rows, self.results = world.plan.rows[:1], []

    def settings(self):
        limits = self.world.plan.limits
        return {limit.setting: limit.amount for limit in limits if limit.raised and limit.setting}

    def set_flags(self):
        return [f"--set={path}={amount}" for path, amount in self.settings().items()]

    def command(self, *words):
        process = self.world.flow(*words, "--json", "--quiet")
        if process.killed:
            return cut_off()
        result = json.loads(process.out)
        assert process.child.exitcode == EXITS[result["status"]], process.out
        return result

    def is_refused(self):
        self.start()
        return self.results[0]["status"] == "invalid"

    def start(self):
        self.results = [self.command("run", self.file, "-i", f"word={self.rows[0]}")]

    def resumed(self, result, **options):
        for name, value in options.pop("arguments", {}).items():
            options["with"] = f"{name}={value}"
        flags = [f"--{k}" if value is True else f"--{k}={value}" for k, value in options.items()]
        return self.command("resume", result["run"] or "last", *flags, *self.set_flags())

    def go_on(self, result, **options):
        """`options` are those of `flowengine.resume`."""
        self.results = [self.resumed(result, **options)]

    def fork(self):
        self.world.model.begin_fork()
        source = self.results[0]["run"] or "last"
        self.results = [self.command("fork", source, "--workflow", self.file, *self.set_flags())]

    def after_edit(self):
        pass

    def prune(self):
        """Keeps the run that is still needed, unless the engine promises to."""
        keep = int(self.results[0]["status"] != "waiting")
        return self.world.flow("trace", "prune", "--keep", keep)


class Python(Run):
    """`flowengine.run` and `flowengine.resume`, or their streams, and the program's functions."""

    def __init__(self, world, chance):
        super().__init__(world, chance)
        self.gives_functions = chance.random() < 0.4

    def _may_give(self, tool):
        """A program cannot replace a tool that only a sub-workflow has."""
        owners = {name for name, spec in self.world.plan.files.items() if tool in spec["tools"]}
        return not owners or bool(owners & {MAIN, "lib.yaml"})

    def _call(self, name, *arguments, **options):
        if self.chance.random() < 0.5:
            name = {"run": "stream", "resume": "stream_resume"}[name]
        if self.gives_functions:
            options["tools"] = [name for name in ("note", "pay") if self._may_give(name)]
        process = self.world.python(name, *arguments, **options)
        return cut_off() if process.killed else json.loads(process.out)

    def start(self):
        self.results = [self._call("run", self.file, {"word": self.rows[0]})]

    def resumed(self, result, **options):
        return self._call("resume", result["run"] or "last", **options, set=self.settings())


class Batch(Run):
    """`flow batch`, with `flow resume` for a row that waits."""

    def __init__(self, world, chance):
        super().__init__(world, chance)
        self.rows, self.amount = world.plan.rows[:2], "2"
        self.flags = ["--concurrency", chance.choice([1, 8])]

    def _batch(self, *flags):
        lines = ["word,amount", *(f"{row},{self.amount}" for row in self.rows)]
        self.world.write("rows.csv", "\n".join(lines))
        for limit in self.world.plan.limits:
            if not limit.setting:
                flags += (f"--{limit.key.replace('_', '-')}={limit.amount}",)
        return self.world.flow(*self._words(), "-o", "out.jsonl", "--quiet", *self.flags, *flags)

    def _words(self):
        return "batch", self.file, "rows.csv", *self.set_flags()

    def is_refused(self):
        return self._batch().child.exitcode == EXITS["invalid"]

    def start(self, *flags):
        self._read(self._batch(*flags))

    def _read(self, process):
        if process.killed:
            self.results = [cut_off()]
            return
        assert process.child.exitcode in (0, 1), process.err
        lines = (self.world.folder / "out.jsonl").read_text(encoding="utf-8").splitlines()
        self.results = [json.loads(line) for line in lines]
        assert len(self.results) == len(self.rows)
        is_done = all(result["status"] == "completed" for result in self.results)
        assert is_done == (process.child.exitcode == 0)

    def go_on(self, result, **options):
        if not options:
            return self.start(*["--retry-failed"] * (result["status"] == "failed"))
        after = self.resumed(result, **options)
        if "--if-changed" in self.flags:  # A row that was in doubt is forked only now.
            self.world.model.begin_fork()
        # Only the batch can tell how the row stands now, unless it waits again.
        is_known = after["status"] in ("waiting", "invalid")
        self.results[self.results.index(result)] = after if is_known else cut_off()
        return None

    def after_edit(self):
        if "--if-changed" not in self.flags and self.chance.random() < 0.5:
            process = self._batch()
            if process.child.exitcode != EXITS["invalid"]:
                self._read(process)
        self.flags[2:] = ["--if-changed", "keep"]
        self.world.model.begin_fork()
        self.start()

    def prune(self):
        return self.world.flow("trace", "prune", "--keep", 0)


class Evaluation(Batch):
    """`flow eval` with real tools. To it a higher limit is a new variant, so rows get it singly."""

    def _words(self):
        tools = {name: "real" for spec in self.world.plan.files.values() for name in spec["tools"]}
        scores = {"scores": {"done": "{{ true }}"}, "expect": {"done": 1}}
        self.world.write("w.eval.yaml", json.dumps({"data": "rows.csv", "tools": tools} | scores))
        return "eval", "w.eval.yaml", *(f for f in self.set_flags() if "=quotas." in f)

    def go_on(self, result, **options):
        if result["status"] == "stopped" and result["run"] and self.settings():
            self.resumed(result)
        super().go_on(result, **options)


class Serve(Run):
    """`flow serve`, with `flow resume` for what only the operator may do."""

    def __init__(self, world, chance):
        super().__init__(world, chance)
        self.server = self.port = self.run = None
        self.is_eager, self.unwanted = chance.random() < 0.5, set()
        if self.is_eager:
            world.write("pause", "0.15")  # Long enough for a running process to take a decision.
        self.inputs = list(world.plan.files[MAIN]["inputs"])

    def _listen(self):
        self.server = self.world.start("serve", self.file, "--port", 0)
        self.port = None
        for _ in range(12_000):
            if found := re.search(r"http://127\.0\.0\.1:(\d+)\D", self.server.err):
                self.port = int(found[1])
            if found or not self.server.child.is_alive():
                return
            time.sleep(0.005)
        raise AssertionError(f"the server gave no address\n{self.server.err}")

    def _send(self, method, path, body=None):
        if self.port is None:
            raise ConnectionRefusedError
        key = (body or {}).get("message", "the-key")
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def _approve_early(self):
        """Approves one call of a run that is still at work. Gives whether it did."""
        for path in (self.world.folder / ".flow").glob("runs/*"):
            _, seen = self._send("GET", f"/runs/{path.name}")
            for item in seen["pending"] if seen.get("status") == "running" else []:
                if item["kind"] == "approval" and word_of(item["arguments"]) not in self.unwanted:
                    self.world.tell(f"approved while it runs: {item['at']}")
                    self.world.log("approved", word_of(item["arguments"]))
                    self.world.log("decided", item["at"])
                    body = {"at": item["at"], "seq": seen["seq"]}
                    code, answer = self._send("POST", f"/runs/{path.name}/approve", body)
                    assert code in (200, 409), answer  # It may have failed meanwhile.
                    return True
        return False

    def _request(self, method, path, body=None, codes=(200,)):
        self.world.tell(f"{method} {path} {json.dumps(body) if body else ''}")
        has_approved = False
        try:
            with ThreadPoolExecutor(1) as thread:
                sent = thread.submit(self._send, method, f"{path}?wait=30", body)
                while self.is_eager and not wait([sent], 0.02).done:
                    has_approved |= self._approve_early()
            status, answer = sent.result()
            if has_approved and status != 409:
                _, answer = self._send("GET", f"/runs/{answer['run']}?wait=30")
        except (ConnectionError, http.client.IncompleteRead):
            assert self.server.wait().killed, self.server.err
            self.world.after_kill()
            self.results = [cut_off(self.run)]
            return
        assert status in codes, f"HTTP {status}: {answer}"
        if status == 409:
            self._request("GET", f"/runs/{self.run}")
            return
        assert self.run in (None, answer["run"]), "one key started two runs"
        self.run, self.results = answer["run"], [answer]

    def is_refused(self):
        self._listen()
        return not self.port and self.server.wait().child.exitcode == EXITS["invalid"]

    def start(self):
        self._listen()
        self._post(202)

    def _post(self, *codes):
        self._request("POST", "/workflows/w/runs", {"inputs": {"word": self.rows[0]}}, codes)

    def send_again(self):
        if self.server.ended:
            return self.restart()
        # A new default makes them other inputs.
        has_more_inputs = self.inputs != list(self.world.plan.files[MAIN]["inputs"])
        return self._post(200, *[409] * has_more_inputs)

    def restart(self):
        if not self.server.ended:
            self.chance.choice([self.server.child.kill, self.server.child.terminate])()
            self.server.wait()
        if not self.run:
            (listed,) = json.loads(self.world.flow("trace", "list", "--json").out)
            self.run = listed["run"]
        self._listen()
        self.send_again()

    after_edit = restart

    def go_on(self, result, **options):
        if result["status"] == "interrupted":
            self.restart()
        elif result["status"] == "waiting":
            self._decide(result, **options)
        elif "say" in options and not self.settings():  # The server has the file's own limits.
            self._say(options["say"])
        else:
            super().go_on(result, **options)

    def _say(self, message):
        if not self.server.ended:
            self._request("POST", f"/runs/{self.run}/messages", {"message": message}, (200, 202))

    def say_aside(self):
        if not (self.server.ended or self.world.words("said")):
            self.world.log("said", "aside")
        self._say("aside")

    def _decide(self, result, at=None, all=False, arguments=None, **decision):
        ((verdict, text),) = decision.items()
        body = {"at": at or [pending["at"] for pending in result["pending"]]}
        body |= {} if text is True else {"text": text}
        body |= {"arguments": arguments} if arguments else {}
        self._request("POST", f"/runs/{self.run}/{verdict}", body)


ENTRIES = [Run, Python, Batch, Serve, Evaluation]
