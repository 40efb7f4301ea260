// Requests to the server. The session is a cookie, which no script can read.

const boot = data.console;
const may = (right) => Boolean(boot.caller?.may.includes(right));

class Refusal extends Error {
  constructor({ code, message, faults = [] }) {
    super(message);
    Object.assign(this, { code, faults });
  }
}

const UNREACHABLE = { code: "unreachable", message: "The server cannot be reached." };

/** Gives the response, or throws a Refusal. */
async function request(path, { headers, ...options } = {}) {
  // The cookie counts only beside this header, which a page of another origin cannot send.
  headers = { "X-Flow-Console": "1", ...headers };
  const response = await fetch(path, { ...options, headers }).catch(() => null);
  if (!response) throw new Refusal(UNREACHABLE);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (response.status === 401 && path !== "/ui/session") dispatchEvent(new Event("signedout"));
  throw new Refusal(body?.error ?? UNREACHABLE);
}

async function bodyOf(response) {
  if (response.status === 204) return null;
  return response.json().catch(() => Promise.reject(new Refusal(UNREACHABLE)));
}

function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

const get = async (path, query) => bodyOf(await request(withQuery(path, query)));

/** `body` is an object, or JSON as text. */
async function post(path, body = {}, key = null) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  body = typeof body === "string" ? body : JSON.stringify(body);
  return bodyOf(await request(path, { method: "POST", headers, body }));
}

/** An object from values that are JSON already, so that no digit of a long number is lost. */
function jsonOf(members) {
  const given = members.filter(([, json]) => json != null);
  return `{${given.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
}

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Calls `onEvent(type, data)` for each server-sent event, until the stream closes. */
async function readEvents(path, signal, onEvent) {
  const response = await request(path, { signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const lines of frames.map((frame) => frame.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      if (field("data: ")) onEvent(field("event: "), JSON.parse(field("data: ")));
    }
  }
}
