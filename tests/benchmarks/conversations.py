"""Conversations through `flow serve` on loopback: latency, load, waiting runs and kills.

python tests/benchmarks/conversations.py [first_text] [load] [waiting] [postgres] [kills]

`postgres` needs PostgreSQL's programs on the path. Memory is read from /proc, so it needs Linux.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.driver import Flow
from support.served import Served
from support.servers import Postgres, sql
from support.standin import StandIn, _Handler, say, stream_events, words

from flowengine.open_files import allow_open_files

CHAT = """
    inputs: {customer: {type: string, default: anyone}}
    system: "You help {{ inputs.customer }}"
    max_tokens: 4000
"""
QUOTA_TOKENS = 100_000
QUOTA = f"""
    quotas:
      customer: {{per: month, by: "{{{{ inputs.customer }}}}", token_budget: {QUOTA_TOKENS}}}
"""
GATED = """
    tools: {pay: {python: kit.py:mark, approval: required}}
    steps: {refund: {call: pay, with: {word: refund}}}
"""
PIECES = 20
BROKEN = (OSError, asyncio.IncompleteReadError)


def answer_to(message):
    return f"Re {message}: ".ljust(40 * PIECES, "x")


class PacedHandler(_Handler):
    def send_stream(self, message, fault):
        api = self.server
        self.send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in stream_events(message):
            data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if event["type"] == "content_block_delta":
                time.sleep(api.seconds / PIECES)
        self.wfile.write(b"0\r\n\r\n")


class Model(StandIn):
    """It takes `seconds` over each reply, and keeps a bill for each customer."""

    def __init__(self, seconds):
        super().__init__(self.reply, keep_requests=False)
        self.RequestHandlerClass, self.seconds = PacedHandler, seconds
        self.bills, self.heard, self.heard_twice = Counter(), set(), set()

    def reply(self, request):
        said = [words(m["content"]) for m in request["messages"] if m["role"] == "user"]
        with self.lock:
            self.heard.update(said)
            self.heard_twice.update(text for text, times in Counter(said).items() if times > 1)
        return say(answer_to(said[-1]), output_tokens=3500)

    def bill(self, request, reply):
        message = super().bill(request, reply)
        with self.lock:
            self.bills[words(request.get("system"))] += sum(message["usage"].values())
        return message


@asynccontextmanager
async def sent(url, path, body=None, **headers):
    """Gives the status, and the reader at the body. A client library would be the bottleneck."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    try:
        data = b"" if body is None else json.dumps(body).encode()
        headers |= {"host": "localhost", "connection": "close", "content-length": len(data)}
        head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
        start = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n"
        writer.write(f"{start}{head}content-type: application/json\r\n\r\n".encode() + data)
        yield int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader
    finally:
        writer.close()


async def fetch(url, path, body=None, **headers):
    async with sent(url, path, body, **headers) as (status, reader):
        if not (data := await reader.read()).endswith(b"\n"):
            raise ConnectionResetError
        assert status in (200, 202), data
        return json.loads(data)


async def events(url, path, body=None, **headers):
    async with sent(url, path, body, **headers) as (status, reader):
        assert status in (200, 204), status
        while status == 200 and (size := int(await reader.readuntil(b"\r\n"), 16)):
            for line in (await reader.readexactly(size + 2)).split(b"\n"):
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])


class Conversation:
    def __init__(self, name, customer="anyone"):
        self.name, self.customer = name, customer
        self.run, self.seq, self.texts, self.acknowledged = None, 0, {}, []
        self.first_text = self.last_text = None

    async def send(self, url):
        message = f"{self.name}.{len(self.acknowledged)}"
        path, body = f"/runs/{self.run}/messages", {"message": message}
        if self.run is None:
            path, body = "/workflows/w/runs", body | {"inputs": {"customer": self.customer}}
        self.run = (await fetch(url, path, body, idempotency_key=message))["run"]
        self.acknowledged.append(message)
        self.first_text = None

    async def listen(self, url):
        """Until the run is at rest."""
        path = f"/runs/{self.run}/events?deltas=true"
        async for event in events(url, path, last_event_id=self.seq):
            self.seq, at = event.get("seq", self.seq), event["at"]
            if event["type"] == "text_delta":
                self.last_text = time.monotonic()
                self.first_text = self.first_text or self.last_text
                self.texts[at] = self.texts.get(at, "") + event["text"]
            elif event["type"] == "text_reset":
                self.texts.pop(at, None)

    async def exchange(self, url):
        """Seconds from sending a message to the first text of its answer."""
        began = time.monotonic()
        await self.send(url)
        await self.listen(url)
        assert list(self.texts.values()) == list(map(answer_to, self.acknowledged)), self.texts
        return self.first_text - began


@contextmanager
def site(workflow, seconds=0.0):
    with tempfile.TemporaryDirectory() as folder, Model(seconds) as api:
        flow = Flow(Path(folder), api)
        flow.write(workflow)
        try:
            yield flow
        finally:
            flow.close()


def report(name, text):
    print(f"{name}: {text} [load {os.getloadavg()[0]:.1f}]", flush=True)


def spread(seconds):
    ordered = sorted(1000 * value for value in seconds)
    median, high = statistics.median(ordered), ordered[int(len(ordered) * 0.95)]
    return f"median {median:,.0f} ms, p95 {high:,.0f} ms, max {ordered[-1]:,.0f} ms"


def megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000


def processor_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def direct(api):
    """Seconds to the model's first text, with no engine between."""
    messages = [{"role": "user", "content": "hello"}]
    body = {"model": "m", "max_tokens": 300, "stream": True, "messages": messages}
    began, first = time.monotonic(), None
    headers = {"x_api_key": "k", "anthropic_version": "2023-06-01"}
    async for event in events(api.url, "/v1/messages", body, **headers):
        if event["type"] == "content_block_delta":
            first = first or time.monotonic()
    return first - began


async def first_text(options):
    with site(CHAT, seconds=0.1) as flow:
        url = Served(flow, "w.yaml").url
        base = statistics.median([await direct(flow.api) for _ in range(10)])
        cold = await Conversation("cold").exchange(url) - base
        first, later = [], []
        for number in range(20):
            conversation = Conversation(f"c{number}")
            first.append(await conversation.exchange(url) - base)
            later += [await conversation.exchange(url) - base for _ in range(3)]
        report("Added to the first text, in a new conversation", spread(first))
        report("Added to the first text, for a later message", spread(later))
        report("Added to the first text, for a server's very first", f"{1000 * cold:.0f} ms")


async def load(options):
    with site(CHAT, seconds=5.0) as flow:
        server, waits, spans = Served(flow, "w.yaml"), [], []

        async def talk(conversation):
            for _ in range(3):
                waits.append(await conversation.exchange(server.url))
                spans.append((conversation.first_text, conversation.last_text))

        began, used = time.monotonic(), processor_seconds(server)
        await asyncio.gather(*(talk(Conversation(f"c{n}")) for n in range(options.conversations)))
        took, used = time.monotonic() - began, processor_seconds(server) - used
        at_once = max(sum(first <= at <= last for first, last in spans) for at, _ in spans)
        report(
            f"{options.conversations} conversations of 3 replies of 5 s",
            f"{at_once} streamed at once, all text right, in {took:.1f} s with {used:.1f} s of "
            f"the server's processor and {megabytes(server):.0f} MB; first text: {spread(waits)}",
        )


async def time_listings(name, server):
    for query in ("status=waiting", "status=waiting&limit=1000", "status=failed", "user=nobody"):
        times = []
        for _ in range(10):
            began = time.monotonic()
            listed = (await fetch(server.url, f"/runs?{query}"))["runs"]
            times.append(time.monotonic() - began)
        report(f"GET /runs?{query}, {name}", f"{len(listed)} runs, {spread(times)}")


async def park(server, count):
    numbers = iter(range(count))

    async def start_some():
        for number in numbers:
            status = await fetch(server.url, "/workflows/w/runs?wait=60", {"user": f"u{number}"})
            assert status["status"] == "waiting", status

    await asyncio.gather(*(start_some() for _ in range(8)))


async def waiting(options):
    with site(GATED) as flow:
        server = Served(flow, "w.yaml")
        await park(server, 1)
        before, began = megabytes(server), time.monotonic()
        await park(server, options.waiting)
        took = time.monotonic() - began
        await time_listings("files", server)
        added = f"{megabytes(server) - before:.1f} MB more than {before:.0f} MB"
        report(f"{options.waiting:,} waiting runs", f"{added}; started in {took:.0f} s")
        server.stop()
        began, server = time.monotonic(), Served(flow, "w.yaml")
        took = time.monotonic() - began
        report("A restart among them", f"{took:.1f} s, {megabytes(server):.0f} MB")


async def postgres(options):
    """One run is started, and the database copies it."""
    with Postgres() as database, site(GATED) as flow:
        url = flow.env["FLOW_DATABASE_URL"] = database.new_database()
        server = Served(flow, "w.yaml")
        await park(server, 1)
        copies = f"generate_series(1, {options.waiting}) AS n"
        run = "lpad(to_hex(n), 12, '0')"
        sql(url, f"INSERT INTO flow_runs (run, lines, opening, latest) "
                 f"SELECT {run}, lines, opening, latest FROM flow_runs, {copies}")  # fmt: skip
        sql(url, f"INSERT INTO flow_lines SELECT {run}, seq, line FROM flow_lines, {copies}")
        await time_listings("PostgreSQL", server)


async def kills(options):
    with site(CHAT + QUOTA, seconds=0.5) as flow:
        chance, server, is_over = random.Random(options.seed), Served(flow, "w.yaml"), False
        # Three customers have many conversations, and so meet the quota.
        conversations = [
            Conversation(f"c{n}", f"customer{n if n % 4 else n % 12}")
            for n in range(options.conversations)
        ]

        async def insist(action):
            while True:
                with suppress(*BROKEN):
                    return await action(server.url)
                await asyncio.sleep(0.3)

        async def talk(conversation):
            while not is_over and len(conversation.acknowledged) < 15:
                await insist(conversation.send)
                if chance.random() < 0.3:  # while the run is at work
                    await insist(conversation.send)
                await insist(conversation.listen)
                await asyncio.sleep(chance.random() * 3)

        talking = asyncio.gather(*map(talk, conversations))
        for _ in range(options.kills):
            calls, deadline = flow.api.calls + chance.randrange(20, 200), time.monotonic() + 10
            while flow.api.calls < calls and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
            server.stop("kill")
            server = await asyncio.to_thread(Served, flow, "w.yaml")
        is_over = True
        await talking
        figures = Counter()
        for conversation in conversations:
            figures += await audit(server, flow.api, conversation)
        most = max(flow.api.bills.values())
        names = "acknowledged", "held by a quota", "lost", "delivered twice", "with wrong text"
        report(
            f"{options.kills} kills during {options.conversations} conversations",
            "messages " + ", ".join(f"{name} {figures[name]:,}" for name in names)
            + f"; the highest bill is {most:,} tokens, of a quota of {QUOTA_TOKENS:,}",
        )  # fmt: skip
        assert not any(figures[name] for name in names[2:])
        assert most <= QUOTA_TOKENS


async def audit(server, api, conversation):
    status = await fetch(server.url, f"/runs/{conversation.run}?wait=60")
    assert (status["status"], status["reason"]) in (("completed", None), ("stopped", "quota"))
    trace = [event async for event in events(server.url, f"/runs/{conversation.run}/events")]
    queued, said = (
        [event["text"] for event in trace if event["type"] == kind]
        for kind in ("message_queued", "user_said")
    )
    figures = Counter(acknowledged=len(conversation.acknowledged))
    for message in conversation.acknowledged:
        is_held = status["reason"] == "quota" and message not in api.heard
        figures["held by a quota"] += is_held
        figures["lost"] += message not in queued or not (is_held or message in api.heard)
        is_repeated = max(queued.count(message), said.count(message)) > 1
        figures["delivered twice"] += is_repeated or message in api.heard_twice
    replies = {}  # One that a quota cut short is shown too, until it is asked for again.
    for event in trace:
        if event["type"] == "model_requested":
            replies.pop(event["at"], None)
        elif event["type"] == "model_reply":
            replies[event["at"]] = words(event["content"])
    figures["with wrong text"] += conversation.texts != replies
    return figures


def main():
    parts = {part.__name__: part for part in (first_text, load, waiting, postgres, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    allow_open_files(4096)
    for name in options.parts:
        asyncio.run(parts[name](options))


if __name__ == "__main__":
    main()
