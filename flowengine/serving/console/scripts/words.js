// The console's words for times, waits and decisions, and its own icons.

Object.assign(ICONS, {
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.7h3l1-1.7H14",
  list: "M2.5 4h11M2.5 8h11M2.5 12h7",
  gauge: "M2.5 12a6.25 6.25 0 1 1 11 0zM8 9l2.5-3",
  leave: "M6.5 2.5H3v11h3.5M10.5 5l3 3-3 3M13.5 8H6.5",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  back: "M10 4L6 8l4 4",
  lens: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3 3",
});

const RELATIVE = new Intl.RelativeTimeFormat("en-US", { style: "long" });

function relative(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  if (isNaN(seconds)) return "";
  if (Math.abs(seconds) < 60) return seconds > 5 ? "in under a minute" : "just now";
  const units = Object.entries({ day: 86_400, hour: 3600, minute: 60 });
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size);
  return RELATIVE.format(Math.trunc(seconds / size), unit);
}

const timeView = (time) => h("time", { datetime: time, title: moment(time) }, relative(time));

setInterval(() => {
  for (const time of document.querySelectorAll("time")) fill(time, relative(time.dateTime));
}, 30_000);

const WAIT_KINDS = {
  approval: { label: "Approval", icon: "call", tone: "wait" },
  question: { label: "Question", icon: "ask", tone: "wait" },
  in_doubt: { label: "In doubt", icon: "finding", tone: "warn" },
};

const VERDICTS = {
  approve: { done: "Approved", tone: "good" },
  deny: { done: "Denied", tone: "bad" },
  answer: { done: "Answered", tone: "good" },
  rerun: { done: "Run again", tone: "good" },
  skip: { done: "Skipped", tone: "idle" },
};

function decisionWords({ verdict, by, changes }) {
  return `${VERDICTS[verdict].done}${changes ? " with changes" : ""}${by ? ` by ${by}` : ""}`;
}

const isActive = (status) => status === "queued" || status === "running";
const isOpen = (status) => isActive(status) || status === "waiting";

function runBadge({ status, reason }) {
  // In a list, what needs a person must stand out from what needs nobody.
  if (status === "running") return h("span.badge.idle.at-work", null, icon("round"), status);
  if (status === "queued") return h("span.badge.idle", null, icon("idle"), status);
  return reason === "cancelled" ? h("span.badge.warn", null, icon("idle"), reason) : badge(status);
}
