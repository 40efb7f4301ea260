// One thing that waits: what exactly is asked, the decision, and what led to it.

function waitTitle({ kind, tool, isOpen }) {
  if (kind === "question") return "A question";
  const name = h("code", null, tool);
  if (!isOpen) return ["A call to ", name];
  return kind === "approval" ? ["Approve a call to ", name] : ["Did ", name, " have its effect?"];
}

function askedView(wait) {
  const doubt =
    "The call started and left no result, so it may or may not have happened. " +
    "Check before you run it again. If you skip it, the run goes on without it.";
  const argument = ({ name, type, value, isPinned }) =>
    h(
      wait.decision?.changes?.fields.some(([changed]) => changed === name) ? ".replaced" : "",
      null,
      h("dt", null, name),
      h("dd", null, valueView(value)),
      h(
        "dd.type",
        { title: isPinned ? "The workflow sets this" : null },
        isPinned ? "pinned" : type,
      ),
    );
  if (wait.kind === "question") return h("p.text.question", { dir: "auto" }, wait.question);
  return h(
    ".asked-for",
    null,
    wait.kind === "in_doubt" && h("p", null, doubt),
    wait.arguments.length
      ? h("dl.exact", { "aria-label": "Arguments" }, wait.arguments.map(argument))
      : h("p.faint", null, "It has no arguments."),
  );
}

function waitHead(wait) {
  const runLink = may("read")
    ? h("a.address", { href: `/ui/runs/${wait.run}#${wait.at}` }, wait.run)
    : h("code", null, wait.run);
  return h(
    "header.wait-head",
    null,
    h("h2", null, waitTitle(wait)),
    h(
      "p.faint",
      null,
      h("b", null, wait.workflow),
      runLink,
      h("span", null, "asked ", timeView(wait.since)),
      runBadge(wait),
    ),
  );
}

/** It stays with the wait that it first showed, even if another comes at the same address. */
function waitPane({ run, at, seq }, onFound) {
  const [head, asked, inputs, talk] = [h(""), h(""), h(""), h(".talk")];
  const element = h("article.wait-pane", { "aria-label": "What waits" }, loadingView());
  const earlier = h("");

  async function load() {
    const wait = await get(`/ui/api/runs/${encodeURIComponent(run)}/wait`, { at, seq });
    seq = wait.seq;
    if (!head.isConnected) {
      const context =
        (wait.inputs || wait.conversation.length > 0) &&
        h(
          "section.context",
          { "aria-label": "What led to it" },
          h("h3", null, "What led to it"),
          inputs,
          earlier,
          talk,
        );
      onFound(wait);
      fill(element, h(".card.request", null, head, asked, decision.element), context);
    }
    const { conversation, leftOut, ...rest } = wait;
    redraw(head, rest, waitHead);
    redraw(asked, [seq, wait.decision?.changes], () => askedView(wait));
    redraw(inputs, wait.inputs, (value) =>
      h(".panel", null, h("h4", null, "Inputs"), valueView(value)),
    );
    redraw(earlier, leftOut, () =>
      h(
        "p.aside-note",
        null,
        h("span", null, `${number(leftOut)} earlier entries are on the run's page`),
      ),
    );
    showEntries(talk, conversation);
    decision.show(wait);
  }

  const decision = decisionView(() => refresh());
  const refresh = poll(2, load, whileLoading(element));
  return { element, close: refresh.stop };
}
