"""A strict stand-in for Claude Managed Agents. Its sessions ask the same `script` as `StandIn`."""

import json
import queue
import re
import uuid
from urllib.parse import parse_qsl, urlsplit

from support.managed_session import Refused, Session, need, now, only
from support.standin import Error, StandIn, _Handler

BETA = "managed-agents-2026-04-01"
TOOLSET = ("bash", "read", "write", "edit", "glob", "grep", "web_fetch", "web_search")
ALLOW = {"type": "always_allow"}
AGENT_FIELDS = "name model system description tools metadata"
PAGE = 7  # Whatever `limit` says, so that a client has to turn pages.


def _stamped(kind, prefix, **fields):
    times = {"created_at": now(), "updated_at": now(), "archived_at": None}
    return {"type": kind, "id": f"{prefix}_{uuid.uuid4().hex}", **times, **fields}


def _metadata(pairs):
    fits = all(len(k) <= 64 and isinstance(v, str) and len(v) <= 512 for k, v in pairs.items())
    need(fits and len(pairs) <= 16, "metadata is too large")
    return pairs


def _tool(tool):
    if tool.get("type") == "custom":
        only(tool, "type name description input_schema", "permission_policy")
        need(re.fullmatch(r"[\w-]{1,128}", tool["name"]) and tool["description"], "a bad tool")
        need(tool["input_schema"].get("type") == "object", "input_schema must be an object")
        return tool
    only(tool, "type", "default_config configs")
    need(tool["type"] == "agent_toolset_20260401", "an unknown type of tool")
    default = {"enabled": True, "permission_policy": ALLOW} | tool.get("default_config", {})
    for config in tool.get("configs", ()):
        only(config, "name", "type enabled permission_policy")
        need(config["name"] in TOOLSET, "an unknown hosted tool")
    configs = [default | config | {"type": config["name"]} for config in tool.get("configs", ())]
    return tool | {"default_config": default, "configs": configs}


def _resolved(fields):
    fields = dict(fields)
    if isinstance(fields.get("model"), str):
        fields["model"] = {"id": fields["model"]}
    elif "model" in fields:
        only(fields["model"], "id", "effort speed inference_geo")
        if effort := fields["model"].get("effort"):
            fields["model"] = fields["model"] | {"effort": {"type": effort}}
    if "tools" in fields:
        fields["tools"] = [_tool(tool) for tool in fields["tools"] or ()]
    return fields


def _page(items, query, *filters):
    only(query, "", " ".join(["beta limit page", *filters]))
    start = int(query.get("page", 0))
    more = str(start + PAGE) if start + PAGE < len(items) else None
    return {"data": items[start : start + PAGE], "next_page": more}


class ManagedStandIn(StandIn):
    """Its attributes choose among the behaviours that the protocol leaves open."""

    usage_first = False  # `span.model_request_end` comes before the request's output
    usage_waits = False  # or only once its calls are answered
    has_starts = True  # `span.model_request_start`
    permission = "allow"  # of a custom tool's call; None leaves the field out
    idles = True  # after calls whose permission is evaluated
    repeats = False  # the stream gives each event twice
    drops_after = None  # the stream breaks after so many events
    seconds_a_request = 0.0

    def __init__(self, script=None):
        super().__init__(script)
        self.RequestHandlerClass = _ManagedHandler
        self.agents, self.environments, self.sessions, self.hosted_calls = {}, {}, {}, []
        #: Given each request before it is served, and again after. It may give an Error.
        self.before = self.after = lambda method, path, body: None

    @property
    def session(self):
        (session,) = self.sessions.values()
        return session

    def route(self, method, parts, query, body):
        match method, parts:
            case "GET", ["agents"]:
                return _page([versions[-1] for versions in self.agents.values()], query)
            case "POST", ["agents"]:
                return self._create_agent(body)
            case "POST", ["agents", id] if id in self.agents:
                return self._update_agent(self.agents[id], body)
            case "GET", ["environments"]:
                return _page(list(self.environments.values()), query)
            case "POST", ["environments"]:
                return self._create_environment(body)
            case "GET", ["sessions"]:
                found = [
                    session.shown()
                    for session in self.sessions.values()
                    if query.get("agent_id") in (None, session.agent["id"])
                    and session.fields["created_at"] >= query.get("created_at[gte]", "")
                ]
                return _page(found, query, "agent_id created_at[gte]")
            case "POST", ["sessions"]:
                return self._create_session(body)
            case _, ["sessions", id, *rest] if id in self.sessions:
                session = self.sessions[id]
                match method, rest:
                    case "GET", []:
                        return session.shown()
                    case "POST", []:
                        return session.update(body)
                    case "GET", ["events"]:
                        return _page(session.events, query)
                    case "POST", ["events"]:
                        return {"data": session.receive(only(body, "events")["events"])}
        raise Refused(f"there is no route {method} {parts}")

    def _create_agent(self, body):
        only(body, "name model", AGENT_FIELDS)
        empty = {"mcp_servers": [], "skills": [], "tools": [], "system": None, "metadata": {}}
        agent = _stamped("agent", "agent", version=1, **empty) | _resolved(body)
        agent["execution_identity"] = {"type": "service_account"}
        _metadata(agent["metadata"])
        self.agents[agent["id"]] = [agent]
        return agent

    def _update_agent(self, versions, body):
        last = versions[-1]
        changed = last | _resolved(only(body, "", AGENT_FIELDS))
        changed["metadata"] = _metadata(last["metadata"] | body.get("metadata", {}))
        if changed != last:
            versions.append(changed | {"version": last["version"] + 1})
        return versions[-1]

    def _create_environment(self, body):
        config = only(only(body, "name config")["config"], "type networking")
        networking = only(config["networking"], "type", "allowed_hosts")
        if networking["type"] == "limited":
            closed = {"allow_mcp_servers": False, "allow_package_managers": False}
            networking = {"allowed_hosts": []} | networking | closed
        packages = {name: [] for name in ("apt", "cargo", "gem", "go", "npm", "pip")}
        config = config | {"networking": networking, "packages": packages}
        found = _stamped("environment", "env", name=body["name"], config=config, metadata={})
        self.environments[found["id"]] = found
        return found

    def _create_session(self, body):
        only(body, "agent environment_id", "budget metadata title")
        need(body["environment_id"] in self.environments, "there is no such environment")
        given = (
            {"type": "agent", "id": body["agent"]}
            if isinstance(body["agent"], str)
            else body["agent"]
        )
        may_override = "model system tools" if given["type"] == "agent_with_overrides" else ""
        only(given, "type id", f"version {may_override}")
        agent = self.agents[given["id"]][given.get("version", 0) - 1]
        agent = agent | _resolved({k: given[k] for k in may_override.split() if k in given})
        fields = _stamped("session", "sesn", **body | {"agent": agent})
        fields["metadata"] = _metadata(body.get("metadata", {}))
        self.sessions[fields["id"]] = session = Session(self, fields)
        return session.shown()


class _ManagedHandler(_Handler):
    def do_GET(self):
        self._serve("GET")

    def do_POST(self):
        if self.path.startswith("/v1/messages"):
            return super().do_POST()
        return self._serve("POST")

    def _serve(self, method):
        api, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        parts = url.path.split("/")[2:]
        if error := api.before(method, url.path, body):
            return self.send_failure(error)
        try:
            need(self.headers["x-api-key"] or self.headers["authorization"], "there is no key")
            need(self.headers["anthropic-version"], "the version header is missing")
            need(BETA in (self.headers["anthropic-beta"] or ""), "the beta header is missing")
            if parts[2:] == ["events", "stream"]:
                return self._stream(api.sessions[parts[1]])
            with api.lock:
                answer = json.dumps(api.route(method, parts, dict(parse_qsl(url.query)), body))
        except Refused as refusal:
            api.refused.append(str(refusal))
            return self.send_failure(Error(400, "invalid_request_error", str(refusal)))
        if error := api.after(method, url.path, body):
            return self.send_failure(error)
        return self.send_json(200, json.loads(answer))

    def _stream(self, session):
        api, events, sent = self.server, queue.SimpleQueue(), 0
        session.streams.append(events)
        self.close_connection = True
        self.send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        while not api.closing.is_set() and sent != api.drops_after:
            try:
                event, sent = events.get(timeout=0.5), sent + 1
            except queue.Empty:
                event = {"type": "ping"}
            data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            data *= 2 if api.repeats else 1
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
