// The runs as trees, and what is selected, which lives in the URL after `#`.

const COUNTERS = [
  ["cache_read_input_tokens", "Cache read"],
  ["cache_creation_input_tokens", "Cache write"],
  ["input_tokens", "Uncached input"],
  ["output_tokens", "Output"],
];

const CHAT = "main"; // the address of the agent that takes a user's messages

function linked(run, side) {
  run.side = side;
  run.root = run.nodes[0];
  run.byAddress = new Map(run.nodes.map((node) => [node.at, node]));
  run.steps = new Map(run.outline.map((step) => [step.id, step]));
  run.sources = new Map(run.sources);
  run.itemNames = new Map(Object.entries(run.itemNames));
  for (const node of run.nodes) {
    Object.assign(node, { run, parent: run.nodes[node.parent], children: [], findings: [] });
    node.depth = node.parent ? node.parent.depth + 1 : 0;
    node.parent?.children.push(node);
  }
  for (const finding of run.findings) {
    for (const at of finding.places) run.byAddress.get(at)?.findings.push(finding);
  }
  return run;
}

const data = JSON.parse(byId("data").textContent);
const comparison = data.comparison;
const runs = data.runs.map((run, index) => linked(run, comparison ? "ab"[index] : ""));

/** `run` is null while two runs are compared. `place` is a line of a file to show. */
const state = { run: null, at: "", place: null, tab: null, query: null };

function lineage(node) {
  return node ? [...lineage(node.parent), node] : [];
}

/** The node at an address, or else the nearest one around it. */
function nearest(run, at) {
  while (at && !run.byAddress.has(at)) {
    at = at.slice(0, Math.max(0, at.lastIndexOf(at.endsWith("]") ? "[" : "/")));
  }
  return run.byAddress.get(at);
}

const isSpoken = (node) => node.kind === "turn" || node.kind === "message";
const hasTurns = (node) => node.children.some(isSpoken);
const isInGuard = (node) => lineage(node).some((outer) => outer.kind === "guard");
const childrenOf = (node, kind) => node.children.filter((child) => child.kind === kind);

function labelOf(node) {
  if (node.kind === "item") return node.parent.name + node.name;
  if (node.summary) return `${node.name} (summary)`;
  return node.tool ?? node.name;
}

function stepOf(node) {
  return lineage(node)
    .map((outer) => node.run.steps.get(outer.step))
    .findLast(Boolean);
}

function hashOf(run, at) {
  const address = encodeURI(at.toWellFormed()).replaceAll("%5B", "[").replaceAll("%5D", "]");
  return `#${run?.side ? `${run.side}:` : ""}${address || "/"}`;
}

function readHash() {
  let text = location.hash.slice(1);
  try {
    text = decodeURIComponent(text);
  } catch {
    // A mistyped link is shown as an address that the run lacks.
  }
  const named = runs.find((run) => run.side && text.startsWith(`${run.side}:`));
  const run = named ?? (comparison ? null : runs[0]);
  const at = text.slice(named ? 2 : 0);
  return { run, at: at ? at.replace(/^\/$/, "") : (run ?? comparison).focus };
}

/** What a history entry holds besides its address. */
const shownPart = () => ({ tab: state.tab, place: state.place });

/** `transient`: as with arrow keys, so it adds no entry to the browser's history. */
function select(run, at, { transient = false, place = null, tab = state.tab } = {}) {
  const [hash, before] = [hashOf(run, at), JSON.stringify(shownPart())];
  Object.assign(state, { run, at, place, tab: place ? "YAML" : tab });
  const isSame = hash === location.hash && before === JSON.stringify(shownPart());
  history[transient || isSame ? "replaceState" : "pushState"](shownPart(), "", hash);
  dispatchEvent(new CustomEvent("selected", { detail: { transient } }));
}

function link(selector, run, at, children, options) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    select(run, at, { tab: null, ...options });
  };
  return h(`a${selector}`, { href: hashOf(run, at), onclick }, children);
}

const addressLink = (run, at) => link(".address", run, at, at || "the run");
