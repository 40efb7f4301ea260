"""A `flow serve` process on loopback, and a client for it."""

import copy
import itertools
import json
import re

import httpx

from support.driver import wait_for

_numbers = itertools.count()


class Served:
    def __init__(self, flow, *arguments):
        self._log = flow.folder / f"serve{next(_numbers)}.log"
        with self._log.open("wb") as log:
            self.process = flow.start("serve", *arguments, "--port", 0, stderr=log)
        self.url = wait_for(self._address, 60)
        self._connect()

    def _connect(self):
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self.get, self.post = self.http.get, self.http.post

    def with_token(self, token):
        """The same server, as another caller reaches it."""
        other = copy.copy(self)
        other._connect()
        other.http.headers.update({"Authorization": f"Bearer {token}"} if token else {})
        return other

    def _address(self):
        assert self.process.poll() is None, self.log
        found = re.search(r" at (http://\S+)\n", self.log)
        return found and found[1]

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def start(self, workflow, key=None, wait=30, **inputs):
        headers = {} if key is None else {"Idempotency-Key": key}
        url = f"/workflows/{workflow}/runs?wait={wait}"
        return self.post(url, json={"inputs": inputs}, headers=headers)

    def run(self, workflow, **options):
        """The status of a new run."""
        response = self.start(workflow, **options)
        assert response.status_code == 202, response.text
        return response.json()

    def status(self, run, wait=30):
        return self.get(f"/runs/{run['run']}?wait={wait}").json()

    def decide(self, run, verdict, wait=30, **body):
        return self.post(f"/runs/{run['run']}/{verdict}?wait={wait}", json=body)

    def chat(self, workflow, message, key=None, wait=30, **body):
        """The response to a conversation's first message."""
        return self._message(f"/workflows/{workflow}/runs", message, key, wait, body)

    def say(self, run, message, key=None, wait=30, **body):
        return self._message(f"/runs/{run['run']}/messages", message, key, wait, body)

    def _message(self, path, message, key, wait, body):
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.post(f"{path}?wait={wait}", json={"message": message, **body}, headers=headers)

    def listed(self, query=""):
        """The ids."""
        response = self.get(f"/runs?{query}")
        assert response.status_code == 200, response.text
        return [status["run"] for status in response.json()["runs"]]

    def cancel(self, run):
        return self.post(f"/runs/{run['run']}/cancel")

    def stream(self, run, query="", **options):
        return self.http.stream("GET", f"/runs/{run['run']}/events{query}", **options)

    def events(self, run, query="", **options):
        with self.stream(run, query, **options) as response:
            return list(events_of(response))

    def stop(self, how="terminate"):
        getattr(self.process, how)()
        self.process.wait(30)
        self.http.close()
        assert "Traceback" not in self.log, self.log


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    frame = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            frame[name] = value
        elif "data" in frame:
            event = json.loads(frame["data"])
            assert frame["event"] == event["type"]
            assert frame.get("id") == (str(event["seq"]) if "seq" in event else None)
            frame = {}
            yield event


def texts_of(events):
    """What a reader shows of each turn."""
    texts = {}
    for event in events:
        if event["type"] == "text_delta":
            texts[event["at"]] = texts.get(event["at"], "") + event["text"]
        elif event["type"] == "text_reset":
            texts.pop(event["at"], None)
    return list(texts.values())


def refusal(response, status, code):
    """The error of a response that must be a refusal."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["code"] == code
    return error


WORKFLOWS = {
    "ask": """
        description: Answer a question about a town.
        inputs:
          town: {type: string}
          days: {type: integer, default: 3, maximum: 9}
          extra: {default: null}
        prompt: "{{ inputs.town }} for {{ inputs.days }} days"
        tools: {ship: {python: kit.py:ship}}
        stop: {max_turns: 2}
    """,
    "gated": """
        inputs: {word: {type: string}}
        tools: {mark: {python: kit.py:mark, approval: required}}
        steps:
          first: {call: mark, with: {word: "{{ inputs.word }}1"}}
          second: {call: mark, with: {word: "{{ inputs.word }}2"}, needs: [first]}
    """,
    "slow": """
        inputs: {word: {type: string}}
        tools: {block: {python: kit.py:block}, mark: {python: kit.py:mark}}
        steps:
          hold: {call: block, with: {word: "{{ inputs.word }}"}}
          after: {call: mark, with: {word: "{{ inputs.word }}-after"}, needs: [hold]}
    """,
    "forked": """
        inputs: {word: {type: string}}
        tools: {block: {python: kit.py:block}}
        steps:
          hold: {call: block, with: {word: "{{ inputs.word }}"}}
          colour: {ask: "Which colour?", choices: [Red, Blue]}
    """,
    "typed": """
        inputs:
          count: {$ref: "#/$defs/small", $defs: {small: {type: integer, maximum: 5}}}
        steps:
          check: {fail: "zero is too few", when: "{{ inputs.count == 0 }}"}
        result: {count: "{{ inputs.count }}", words: [a, b]}
    """,
}


def write_workflows(flow, *names):
    """Gives the files' names."""
    return [flow.write(WORKFLOWS[name], f"{name}.yaml").name for name in names or WORKFLOWS]
