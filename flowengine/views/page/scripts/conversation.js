// An agent's conversation: what was said to it, its replies, and each call with its result.

const TURNS_AT_ONCE = 20;

function historyView(node) {
  const entry = ({ tone, text }) => callout(tone, folded(".text", text, message));
  return pagedToMatch(node.history ?? [], 6, entry, ({ text }) => messageTexts(text));
}

function resultView(call) {
  if (call.output == null) return h(".result", null, h(".faint", null, call.noResult));
  const failed = toneOf(call.status) === "bad";
  return h(
    `.result.${failed ? "bad" : ""}`,
    null,
    h("h4", null, failed ? "Error" : "Result"),
    valueView(call.output, failed ? "error" : "mono"),
    call.blocks?.map(blockView),
    call.excerpt != null &&
      disclosure(
        `The model got ${call.cut ? "an excerpt" : "a text"} of ${counted(call.excerpt.length, "character")}`,
        () => valueView(call.excerpt),
        holdsMatch(call.excerpt) && !holdsMatch(call.output),
      ),
  );
}

function callView(call, selected) {
  return h(
    `.call.${call === selected ? "selected" : ""}`,
    { "data-at": call.at },
    h(
      "header",
      null,
      kindIcon(call),
      link(".mono", call.run, call.at, marked(labelOf(call))),
      call.status !== "completed" &&
        badge(["timeout", "lost", "rejected"].includes(call.reason) ? call.reason : call.status),
      call.reused && h("span.tag.idle", null, "reused"),
      call.rerun && h("span.tag.warn", null, "run again"),
      h("small", null, duration(call.seconds)),
    ),
    call.arguments && h(".arguments", null, valueView(call.arguments)),
    historyView(call),
    call.children.map((inner) => h("p.inner", null, "Runs ", addressLink(call.run, inner.at))),
    resultView(call),
  );
}

/** A call that the model asked for, and that has no event of its own. */
function unrunView(use) {
  return h(
    ".call.unrun",
    null,
    h(
      "header",
      null,
      kindIcon({ kind: "call" }),
      h("span.mono", null, marked(use.label)),
      badge("not run"),
    ),
    h(".arguments", null, valueView(use.value)),
  );
}

function userView(run, said) {
  return h(
    ".message.user",
    null,
    h("header", null, h("span.kind.is-step", null, icon("message")), h("b", null, "User")),
    said.files.map((key) =>
      blockView(run.parts[key] ?? { label: "A file that the trace has lost" }),
    ),
    valueView(said.text, "prose"),
  );
}

function turnView(turn, selected) {
  const isUsual = [undefined, "end_turn", "tool_use"].includes(turn.stop);
  const figures = [
    turn.tokens && counted(turn.tokens, "token"),
    turn.tokens && dollars(turn.cost),
    duration(turn.seconds),
  ];
  return h(
    `article.turn.${turn === selected ? "selected" : ""}`,
    { "data-at": turn.at },
    turn.said?.map((said) => userView(turn.run, said)),
    h(
      ".message",
      null,
      h(
        "header",
        null,
        kindIcon(turn),
        link("", turn.run, turn.at, turn.name.replace("turn", "Turn ")),
        turn.summary && h("span.tag.warn", null, "summary"),
        !isUsual && h("span.tag.warn", null, turn.stop),
        toneOf(turn.status) !== "good" && badge(turn.status),
        turn.reused && h("span.tag.idle", null, "reused"),
        h("small", null, figures.filter(Boolean).join(" · ")),
      ),
      historyView(turn),
      turn.content ? turn.content.map(blockView) : h(".faint", null, "No reply is recorded."),
      paged(turn.children, Math.max(30, turn.children.indexOf(selected) + 1), (call) =>
        callView(call, selected),
      ),
      turn.unrun?.map(unrunView),
    ),
  );
}

/** The turns around the selected one, with buttons for the rest. */
function conversationView(agent, selected) {
  const turns = agent.children.filter((child) => child.kind === "turn");
  const chosen = turns.findIndex((turn) => turn === selected || turn === selected.parent);
  const draw = (turn) => turnView(turn, selected);

  function from(first) {
    const onclick = () => {
      const start = Math.max(0, first - TURNS_AT_ONCE);
      more.replaceWith(...from(start), ...turns.slice(start, first).map(draw));
    };
    const more = h("button.more", { onclick }, `Show earlier turns (${number(first)} left)`);
    return first ? [more] : [];
  }

  const first = Math.max(0, chosen - TURNS_AT_ONCE / 2);
  const part = (name) => agent.run.parts[turns[0].parts?.[name]];
  const [system, tools] = [part("system"), part("tools")];
  return h(
    ".conversation",
    null,
    system && h(".message.system", null, h("h4", null, "System"), valueView(system.value, "prose")),
    tools && disclosure(tools.label, () => valueView(tools.value), holdsMatch(tools.value)),
    historyView(agent),
    from(first),
    paged(turns, TURNS_AT_ONCE, draw, first),
    agent.error && callout(toneOf(agent.status), folded(".text", agent.error, message)),
  );
}
