// Line icons on a grid of 16, and the look of each status.

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const ICONS = {
  run: "M5 3l8 5-8 5z",
  agent: "M3 5.5h10v7.5H3zM8 5.5v-3M6 8.5v1.5M10 8.5v1.5M1 8.5v2M15 8.5v2",
  turn: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14l-1.6-4.4L2 8l4.4-1.6z",
  call: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  set: "M3.5 6h9M3.5 10h9",
  fail: "M4 14V2.5h8.5l-2 3 2 3H4",
  ask: "M2.5 3h11v8h-6l-3 2.5V11h-2z",
  group: "M2.5 2.5h4v4h-4zM9.5 9.5h4v4h-4zM4.5 6.5v5h5",
  workflow: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  each: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  round: "M13 8a5 5 0 1 1-1.7-3.75M12 1.5v3.2H8.8",
  message: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM3 14c0-5.5 10-5.5 10 0",
  guard: "M8 1.75l5.25 2v4c0 3-2.1 5.3-5.25 6.5C4.85 13.05 2.75 10.75 2.75 7.75v-4z",
  handoff: "M2 8h11.5M9.5 4l4 4-4 4",
  good: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  bad: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  warn: `${RING}M8 4.8v3.8M8 11v.1`,
  wait: `${RING}M6.4 5.7v4.6M9.6 5.7v4.6`,
  idle: `${RING}M5.5 8h5`,
  finding: "M8 2.2l6.3 11H1.7zM8 6.5v3M8 11.4v.1",
  check: "M3 8.5l3.5 3.5L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  copy: "M6 6h7.5v7.5H6zM10 6V2.5H2.5V10H6",
  chevron: "M6 4l4 4-4 4",
  theme: `${RING}M8 1.75v12.5M8 5h5.3M8 8h6M8 11h5.3`,
};

function icon(name) {
  const path = svg("path", { d: ICONS[name] ?? ICONS.set });
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, path);
}

/** The worst first. */
const TONES = {
  bad: ["failed", "timeout", "lost", "rejected", "invalid", "diverged"],
  warn: ["stopped", "denied", "blocked", "interrupted", "unfinished"],
  wait: ["waiting", "queued", "running"],
  good: ["completed"],
  idle: [],
};

function toneOf(status) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "idle";
}

/** Sorts the worst ending first. */
const severity = (node) => Object.keys(TONES).indexOf(toneOf(node?.status));

function badge(status) {
  return h(`span.badge.${toneOf(status)}`, null, icon(toneOf(status)), status);
}

function kindIcon(node) {
  const name = node.items != null ? "each" : node.handedTo ? "handoff" : node.kind;
  return h(
    `span.kind.is-${node.kind === "call" || node.kind === "turn" ? node.kind : "step"}`,
    null,
    icon(node.does && name !== "each" ? node.does : name),
  );
}
