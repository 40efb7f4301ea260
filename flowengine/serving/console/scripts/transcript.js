// A conversation as people read it, from the entries of transcript.py.

function bubble(side, who, body, note) {
  return h(
    `.said.by-${side}`,
    null,
    h("small", null, who, note && [" · ", note]),
    h(".bubble", null, body),
  );
}

const prose = (text) => h(".text", { dir: "auto" }, text);

function callEntry(entry) {
  const { tool, status, decision } = entry;
  const title = [
    kindIcon({ kind: "call" }),
    h("b.mono", null, tool),
    h("span.clipped.mono", null, plainText(entry.arguments).slice(0, 200)),
    decision && h(`span.tag.${VERDICTS[decision.verdict].tone}`, null, decisionWords(decision)),
    !["completed", "denied", "skipped"].includes(status) && badge(status),
  ];
  const part = (name, value) => value != null && [h("h4", null, name), valueView(value)];
  const parts = () => [part("Arguments", entry.arguments), part("Result", entry.output)];
  return h(`.step-note.${entry.isAsked ? "asked" : ""}`, null, disclosure(title, parts));
}

function entryView(entry) {
  const { kind, text } = entry;
  if (kind === "call") return callEntry(entry);
  if (kind === "note") return h("p.aside-note", null, h("span", null, message(text)));
  const body = entry.value ? valueView(entry.value) : prose(text);
  if (kind === "agent") return bubble("agent", entry.who ?? "Agent", body);
  return bubble("user", entry.who ?? "User", body, entry.isQueued && "not read yet");
}

const showEntries = (list, entries) => keepInStep(list, entries, (entry) => entry.id, entryView);
