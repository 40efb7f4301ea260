"""The stand-in API, with Message Batches. `test_provider_batch.py` holds it to the official SDK.

A batch runs its requests when it is created, and ends once it has been looked at twice.
"""

import json
import re
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

from support.standin import Error, StandIn, _Handler, faults

ROOT = "/v1/messages/batches"
EXPIRED, CANCELED = Error(0, "expired"), Error(0, "canceled")
_OUTCOMES = ("succeeded", "errored", "canceled", "expired")


class BatchesStandIn(StandIn):
    def __init__(self, script=None, **options):
        super().__init__(script, **options)
        self.RequestHandlerClass = _BatchesHandler
        self.batches = {}  # by id, the oldest first
        self.batched = []  # the params of each request, or None if requests are not kept
        self.max_requests, self.max_bytes = 100_000, 256_000_000
        self.is_holding = False  # No batch ends while this is set.
        #: By `create`, `created`, `list`, `retrieve` or `results`: what the next requests meet.
        #: An Error is the answer, "hang up" gives none, and a function is called first.
        self.troubles = {}

    def create(self, requests, headers=None):
        version = headers["anthropic-version"] if headers else "2023-06-01"
        lines = [
            json.dumps({"custom_id": entry["custom_id"], "result": self.run(entry, version)})
            for entry in reversed(requests)  # Results come in any order.
        ]
        batch = {"id": f"msgbatch_{uuid.uuid4().hex}", "lines": lines, "looks": 0}
        batch["outcomes"] = [json.loads(line)["result"]["type"] for line in lines]
        batch["betas"], batch["created"] = headers and headers["anthropic-beta"], datetime.now(UTC)
        self.batches[batch["id"]] = batch
        return batch

    def run(self, entry, version):
        params = entry["params"]
        self.batched.append(params if self.keep_requests else None)
        refused = [f"a batch takes no {name}" for name in params.keys() & {"stream", "speed"}]
        if fault := next(faults(params, version), None) or next(iter(refused), None):
            self.refused.append(fault)
        reply = Error(400, "invalid_request_error", fault) if fault else self.script(params)
        if reply in (EXPIRED, CANCELED) or getattr(reply, "fault", None):
            return {"type": "canceled" if reply == CANCELED else "expired"}
        if isinstance(reply, Error):
            error = {"type": "error", "error": {"type": reply.type, "message": reply.message}}
            return {"type": "errored", "error": error}
        message = self.bill(params, reply)
        message["usage"]["service_tier"] = "batch"
        return {"type": "succeeded", "message": message}

    def has_ended(self, batch):
        return batch["looks"] >= 2

    def look_at(self, batch):
        batch["looks"] += not self.is_holding
        return self.describe(batch)

    def describe(self, batch):
        ended, created = self.has_ended(batch), batch["created"]
        counts = {kind: batch["outcomes"].count(kind) * ended for kind in _OUTCOMES}
        return {
            "id": batch["id"],
            "type": "message_batch",
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": {"processing": 0 if ended else len(batch["lines"]), **counts},
            "created_at": created.isoformat(),
            "expires_at": (created + timedelta(days=1)).isoformat(),
            "ended_at": datetime.now(UTC).isoformat() if ended else None,
            "cancel_initiated_at": None,
            "archived_at": None,
            "results_url": f"{self.url}{ROOT}/{batch['id']}/results" if ended else None,
        }


class _BatchesHandler(_Handler):
    def meets_trouble(self, moment):
        troubles = self.server.troubles.get(moment)
        trouble = troubles.pop(0) if troubles else None
        if callable(trouble):
            trouble = trouble()
        if not (self.headers["x-api-key"] or self.headers["authorization"]):
            trouble = Error(401, "authentication_error", "no key")
        if isinstance(trouble, Error):
            self.send_failure(trouble)
        self.close_connection |= trouble == "hang up"
        return trouble is not None

    def do_POST(self):
        api, size = self.server, int(self.headers["content-length"])
        if urlsplit(self.path).path != ROOT:
            return super().do_POST()
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        if self.meets_trouble("create"):
            return None
        requests = json.loads(body)["requests"]
        ids = {entry["custom_id"] for entry in requests}
        if size > api.max_bytes or len(requests) > api.max_requests:
            api.refused.append("the batch is too large")
            return self.send_failure(Error(413, "request_too_large"))
        if not 0 < len(ids) == len(requests) or not all(map(_is_custom_id, ids)):
            api.refused.append("custom_id")
            return self.send_failure(Error(400, "invalid_request_error", "custom_id"))
        batch = api.create(requests, self.headers)
        return None if self.meets_trouble("created") else self.send_json(200, api.describe(batch))

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        id, _, part = url.path.removeprefix(ROOT).strip("/").partition("/")
        if self.meets_trouble("results" if part else "retrieve" if id else "list"):
            return None
        if not id:
            return self.send_list(dict(parse_qsl(url.query)))
        batch = api.batches.get(id)
        if batch is None or (part and not api.has_ended(batch)):
            return self.send_failure(Error(404, "not_found_error", url.path))
        if not part:
            return self.send_json(200, api.look_at(batch))
        data = "".join(f"{line}\n" for line in batch["lines"]).encode()
        self.send_head(200, {"content-type": "application/binary", "content-length": len(data)})
        return self.wfile.write(data)

    def send_list(self, query):
        ids = list(reversed(self.server.batches))
        ids = ids[ids.index(query["after_id"]) + 1 :] if "after_id" in query else ids
        page = ids[: int(query.get("limit", 20))]
        ends = {"first_id": page[0] if page else None, "last_id": page[-1] if page else None}
        data = [self.server.look_at(self.server.batches[id]) for id in page]
        self.send_json(200, {"data": data, "has_more": len(page) < len(ids), **ends})


def _is_custom_id(text):
    return re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", text)
