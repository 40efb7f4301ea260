"""A strict stand-in for Bedrock, Vertex and the endpoints that issue their credentials.

It is also the proxy of whatever is tested, so that a request for another host ends here.
"""

import json
import re
import struct
import threading
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from support.standin import Error, Reply, StandIn, _Handler, count, faults, stream_events

KEY_ID, SECRET = "AKIDFORTESTS0000", "dummy/secret+for-tests-0123456789"
BEARER = "dummy-bearer-for-tests-0123456789"
SONNET = "global.anthropic.claude-sonnet-4-6"
_BEDROCK = re.compile(r"/model/([^/]+)/(invoke-with-response-stream|count-tokens)")
_VERTEX = re.compile(
    r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/([^/]+):(\w+)"
)
_OLD_VERSIONS = ("bedrock-2023-05-31", "vertex-2023-10-16")


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict  # of a count on Bedrock, the invocation inside


@dataclass
class Refusal:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Broken:
    """On Bedrock: the first `after` events of a reply, and then these bytes."""

    tail: bytes
    after: int = 0


def aws_error(status, kind, message, **headers):
    named = {"x-amzn-errortype": f"{kind}:http://internal.example/", "x-amzn-requestid": "aws-1"}
    return Refusal(status, {"message": message}, named | headers)


def google_error(status, kind, message, **headers):
    body = [{"error": {"code": status, "message": message, "status": kind}}]
    return Refusal(status, body, headers)


def frame(payload, **headers):
    names = {f":{name.replace('_', '-')}".encode(): text.encode() for name, text in headers.items()}
    head = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text
        for name, text in names.items()
    )
    body = json.dumps(payload).encode()
    sizes = struct.pack(">II", 16 + len(head) + len(body), len(head))
    whole = sizes + struct.pack(">I", zlib.crc32(sizes)) + head + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def exception(kind, message="scripted", after=0, **more):
    tail = frame({"message": message, **more}, message_type="exception", exception_type=kind)
    return Broken(tail, after)


def _chunk(event):
    payload = {"bytes": b64encode(json.dumps(event).encode()).decode()}
    return frame(payload, message_type="event", event_type="chunk")


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


class CloudStandIn(StandIn):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _CloudHandler
        self.seen, self.counts, self.issued = [], [], []
        self.lifetime = 3600  # of the credentials that it issues
        self.issuing = threading.Event()  # It issues none while this is clear.
        self.issuing.set()
        self.asked_to_issue = 0
        self.issuer_refusal = None

    def variables(self, folder):
        """Static dummies, which end every credential chain at its first link."""
        account = {"type": "service_account", "project_id": "of-the-account"}
        account |= {"client_email": "tests@example.invalid", "token_uri": f"{self.url}/token"}
        account["private_key"] = _private_key().decode()
        (folder / "account.json").write_text(json.dumps(account))
        address = self.url.removeprefix("http://")
        return {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json"),
            "CLOUD_ML_REGION": "global",
            "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_IP": address,
            "HOME": str(folder),
            "HTTP_PROXY": self.url,
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1",
        }


class _CloudHandler(_Handler):
    def do_CONNECT(self):
        self.refuse(f"no route {self.path}")

    do_PUT = do_CONNECT

    def do_GET(self):
        if self.path != "/role":
            return self.refuse(f"no route {self.path}")
        expiry = datetime.now(UTC) + timedelta(seconds=self.server.lifetime)
        keys = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Expiration": expiry.isoformat()}
        return self.issue("Token", keys)

    def issue(self, name, fields):
        api = self.server
        api.asked_to_issue += 1
        api.issuing.wait(30)
        if api.issuer_refusal:
            return self.send_json(api.issuer_refusal.status, api.issuer_refusal.body)
        api.issued.append(f"token{len(api.issued)}-" + "t0k/+" * 200)
        return self.send_json(200, {name: api.issued[-1], **fields})

    def refuse(self, fault):
        self.server.refused.append(fault)
        self.send_json(400, {"message": fault})

    def do_POST(self):
        api, path = self.server, self.path.removesuffix("?beta=true")
        data = self.rfile.read(int(self.headers["content-length"]))
        if path == "/token":
            return self.issue("access_token", {"expires_in": api.lifetime})
        body, headers = json.loads(data), {k.lower(): v for k, v in self.headers.items()}
        on_aws, on_google = _BEDROCK.fullmatch(path), _VERTEX.fullmatch(path)
        is_count = "count-tokens" in path
        if on_aws and is_count:
            body = json.loads(b64decode(body["input"]["invokeModel"]["body"]))
        (api.counts if is_count else api.seen).append(Seen(path, headers, body))
        if not (found := on_aws or on_google):
            return self.as_anthropic(path, body)
        model = body.get("model") or unquote(found[1])
        request = {**body, "model": "claude-" + model.partition("claude-")[2]}
        version = request.pop("anthropic_version", None)
        wrong = list(self.aws_faults(body, data) if on_aws else self.google_faults(body, is_count))
        if on_aws:
            request.pop("anthropic_beta", None)
        wrong += faults(request, "2023-06-01" if version in _OLD_VERSIONS else version)
        if wrong:
            return self.refuse(wrong[0])
        if is_count and on_aws and model.startswith("us."):
            return self.send_json(400, {"message": "The model doesn't support counting tokens."})
        if is_count:
            return self.send_json(
                200, {"inputTokens" if on_aws else "input_tokens": count(request)}
            )
        return self.answer(request, bool(on_aws))

    def as_anthropic(self, path, body):
        if not path.endswith("/v1/messages"):
            return self.refuse(f"no route {path}")
        if fault := next(faults(body, self.headers["anthropic-version"]), None):
            return self.refuse(fault)
        return self.answer(body, on_aws=False)

    def answer(self, request, on_aws):
        reply = self.server.script(request)
        if isinstance(reply, Refusal):
            return self.send_json(reply.status, reply.body, reply.headers)
        if isinstance(reply, Error):
            return self.send_failure(reply)
        if isinstance(reply, Broken):
            message = self.server.bill(request, Reply([{"type": "text", "text": "Partly"}]))
            frames = [*map(_chunk, list(stream_events(message))[: reply.after]), reply.tail]
            return self.send_frames(b"".join(frames))
        message = self.server.bill(request, reply)
        if not on_aws:
            return self.send_stream(message, reply.fault)
        frames = [*map(_chunk, stream_events(message))]
        return self.send_frames(b"".join(frames[: -3 if reply.fault else None]), reply.fault)

    def send_frames(self, data, fault=None):
        kind = "application/vnd.amazon.eventstream"
        self.send_head(200, {"content-type": kind, "transfer-encoding": "chunked"})
        for at in range(0, len(data), 97):  # so that frames are split
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data[at : at + 97]), data[at : at + 97]))
        if fault == "stall":
            self.server.closing.wait(60)
        self.wfile.write(b"0\r\n\r\n")

    def google_faults(self, body, is_count):
        if self.headers["authorization"] not in [
            f"Bearer {t}" for t in (BEARER, *self.server.issued)
        ]:
            yield "the token is unknown"
        if ("model" in body, body.get("stream", False)) != (is_count, not is_count):
            yield "a count has `model`, and a call has `stream`"

    def aws_faults(self, body, data):
        if extra := body.keys() & {"model", "stream", "cache_control"}:
            yield f"{sorted(extra)}: extra inputs are not permitted"
        if body.get("max_tokens", 0) <= body.get("thinking", {}).get("budget_tokens", 0):
            yield "max_tokens is required, above any thinking budget"
        if self.headers["authorization"] != f"Bearer {BEARER}":
            yield from self.signature_faults(data)

    def signature_faults(self, data):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        form = rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/\d+/([\w-]+)/bedrock/aws4_request, "
        form += r"SignedHeaders=(\S+), Signature=(\w+)"
        if not (given := re.fullmatch(form, self.headers["authorization"] or "")):
            yield "the request is not signed"
            return
        names = given[2].split(";")
        needed = {"host", *(n.lower() for n in self.headers if n.lower().startswith("x-amz"))}
        if needed - set(names):
            yield f"{needed - set(names)} must be signed"
        request = AWSRequest(
            "POST", self.server.url + self.path, {name: self.headers[name] for name in names}, data
        )
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(KEY_ID, SECRET), "bedrock", given[1])
        text = signer.string_to_sign(request, signer.canonical_request(request))
        if signer.signature(text, request) != given[3]:
            yield "the signature does not match"
