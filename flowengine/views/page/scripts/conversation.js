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
      call.changed && h("span.tag.wait", null, "changed"),
      h("small", null, duration(call.seconds)),
    ),
    call.arguments && h(".arguments", null, valueView(call.arguments)),
    call.asked &&
      h(
        ".arguments",
        null,
        disclosure("Before the change", () => valueView(call.asked), holdsMatch(call.asked)),
      ),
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

function userView(run, said, ...about) {
  return h(
    ".message.user",
    null,
    h("header", null, h("span.kind.is-step", null, icon("message")), h("b", null, "User"), about),
    said.files.map((key) =>
      blockView(run.parts[key] ?? { label: "A file that the trace has lost" }),
    ),
    said.text == null
      ? h(".faint", null, "The prompt, whose text the trace does not hold.")
      : valueView(said.text, "prose"),
  );
}

/** One that passed is a faint line, which opens when it or its call is selected. */
function guardView(guard, selected) {
  const { run, place, status } = guard;
  const isSelected = lineage(selected).includes(guard);
  const line = place && run.sources.get(place.file)?.split("\n")[place.line - 1];
  const isOpen = status !== "completed" || isSelected;
  const verdict = { completed: "Passed", blocked: "Blocked by" }[status] ?? "No verdict from";
  const look = status === "completed" ? "passed" : toneOf(status);
  return h(
    `.guard.${look}.${guard === selected ? "selected" : ""}`,
    { "data-at": guard.at },
    h(
      "header",
      null,
      icon("guard"),
      link("", run, guard.at, `${verdict} ${guard.name.replace("guard", "guard ")}`),
      !guard.where && badge(status),
      place ? link(".address", run, guard.at, guard.where, { place }) : guard.where,
    ),
    isOpen && line && h("code.text", null, line.trim().slice(0, 200)),
    isOpen && guard.children.map((call) => callView(call, selected)),
  );
}

/** The guards of a message or an answer, and the reply of one that blocked it. */
function checksView(node, selected) {
  return [
    childrenOf(node, "guard").map((guard) => guardView(guard, selected)),
    node.guardReply != null &&
      h(
        ".message.instead",
        null,
        h("h4", null, "The user got this reply"),
        valueView(node.guardReply, "prose"),
      ),
  ];
}

function messageView(node, selected) {
  const about = [
    node.by && h("bdi.faint", null, marked(node.by)),
    node.midWork && h("span.tag.idle", null, "sent while the agent worked"),
    toneOf(node.status) !== "good" && badge(node.status),
  ];
  return h(
    `article.turn.of-user.${node === selected ? "selected" : ""}`,
    { "data-at": node.at },
    userView(node.run, node.said?.[0] ?? { files: [] }, about),
    checksView(node, selected),
  );
}

function unreadView(run, { text, by }) {
  const about = [by && h("bdi.faint", null, by), h("span.tag.wait", null, "waiting to be read")];
  return h("article.turn.of-user.unread", null, userView(run, { text, files: [] }, about));
}

/** What an agent is given: at the start, and where it takes the conversation over. */
function briefingView(turn) {
  const [system, tools] = ["system", "tools"].map((name) => turn.run.parts[turn.parts?.[name]]);
  return [
    turn.agent &&
      h(
        ".handoff",
        null,
        icon(turn.takesOver ? "handoff" : "agent"),
        h("b", null, marked(turn.agent)),
        turn.takesOver ? "takes over" : "starts",
      ),
    system && h(".message.system", null, h("h4", null, "System"), valueView(system.value, "prose")),
    tools && disclosure(tools.label, () => valueView(tools.value), holdsMatch(tools.value)),
  ];
}

function turnView(turn, selected) {
  const isUsual = [undefined, "end_turn", "tool_use"].includes(turn.stop);
  const calls = childrenOf(turn, "call");
  const figures = [
    turn.model,
    turn.tokens && counted(turn.tokens, "token"),
    turn.tokens && dollars(turn.cost),
    duration(turn.seconds),
  ];
  return h(
    `article.turn.${turn === selected ? "selected" : ""}`,
    { "data-at": turn.at },
    turn.takesOver && briefingView(turn),
    turn.said?.map((said) => userView(turn.run, said)),
    h(
      ".message",
      null,
      h(
        "header",
        null,
        kindIcon(turn),
        link("", turn.run, turn.at, turn.name.replace("turn", "Turn ")),
        turn.agent && h("span.tag.agent", null, turn.agent),
        turn.fallback && h("span.tag.warn", null, "fallback"),
        turn.summary && h("span.tag.warn", null, "summary"),
        !isUsual && h("span.tag.warn", null, turn.stop),
        toneOf(turn.status) !== "good" && badge(turn.status),
        turn.reused && h("span.tag.idle", null, "reused"),
        h("small", null, figures.filter(Boolean).join(" · ")),
      ),
      historyView(turn),
      turn.status === "blocked" && h("h4", null, "The user did not get this answer"),
      turn.content ? turn.content.map(blockView) : h(".faint", null, "No reply is recorded."),
      paged(calls, Math.max(30, calls.indexOf(selected) + 1), (call) => callView(call, selected)),
      turn.unrun?.map(unrunView),
      checksView(turn, selected),
    ),
  );
}

/** The turns and messages around the selected one, with buttons for the rest. */
function conversationView(agent, selected) {
  const turns = agent.children.filter(isSpoken);
  const chosen = turns.indexOf(lineage(selected).findLast((outer) => outer.parent === agent));
  const draw = (node) => (node.kind === "turn" ? turnView : messageView)(node, selected);

  function from(first) {
    const onclick = () => {
      const start = Math.max(0, first - TURNS_AT_ONCE);
      more.replaceWith(...from(start), ...turns.slice(start, first).map(draw));
    };
    const more = h("button.more", { onclick }, `Show earlier turns (${number(first)} left)`);
    return first ? [more] : [];
  }

  const first = Math.max(0, chosen - TURNS_AT_ONCE / 2);
  const [opening] = childrenOf(agent, "turn");
  return h(
    ".conversation",
    null,
    opening && briefingView(opening),
    historyView(agent),
    from(first),
    paged(turns, TURNS_AT_ONCE, draw, first),
    agent.at === CHAT && agent.run.unread.map((unread) => unreadView(agent.run, unread)),
    agent.error && callout(toneOf(agent.status), folded(".text", agent.error, message)),
  );
}
