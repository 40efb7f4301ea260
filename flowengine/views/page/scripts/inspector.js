// The pane for what is selected: one column, or one for each of two runs.

function agentOf(node) {
  if (node.kind === "call" || node.kind === "guard") {
    return node.parent.kind === "step" || node.parent.kind === "item" ? null : agentOf(node.parent);
  }
  if (isSpoken(node)) return node.parent;
  return hasTurns(node) ? node : null;
}

function tabsFor(nodes) {
  return [nodes.some(agentOf) && "Conversation", "Details", "YAML"].filter(Boolean);
}

function tabBody(node, tab) {
  if (tab === "YAML") return sourceView(node, state.place ?? node.place);
  return tab === "Conversation" && agentOf(node)
    ? conversationView(agentOf(node), node)
    : detailsView(node);
}

function tabBar(tabs, current) {
  const choose = (tab) => {
    Object.assign(state, { tab, place: null });
    history.replaceState(shownPart(), "");
    showInspector();
    focusInspector();
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: tabs.length - 1, ArrowRight: 1 }[event.key];
    if (step) choose(tabs[(tabs.indexOf(current) + step) % tabs.length]);
  };
  return h(
    ".tabs",
    { role: "tablist", onkeydown },
    tabs.map((tab) =>
      h(
        "button",
        {
          role: "tab",
          "aria-selected": tab === current,
          tabindex: tab === current ? 0 : -1,
          onclick: () => choose(tab),
        },
        tab,
      ),
    ),
  );
}

function figuresOf(node) {
  const figures = [
    duration(node.seconds),
    node.tokens && counted(node.tokens, "token"),
    node.tokens && dollars(node.cost),
    node.inherited && `${counted(node.inherited.tokens, "token")} reused`,
    node.reason !== "error" && node.reason,
  ];
  return [badge(node.status), h("small", null, figures.filter(Boolean).join(" · "))];
}

function inspectorHead(node) {
  const crumbs = lineage(node)
    .slice(1, -1)
    .filter((outer, index, all) => (all[index + 1] ?? node).kind !== "item")
    .map((outer) => [link("", state.run, outer.at, labelOf(outer)), "/"]);
  return h(
    "header",
    null,
    h(".crumbs", null, node.parent && [link("", state.run, "", "run"), "/", crumbs]),
    h(
      ".title",
      null,
      kindIcon(node),
      h("h2", null, labelOf(node)),
      state.run?.itemNames.has(node.at) && h("bdi.faint", null, state.run.itemNames.get(node.at)),
      state.run && figuresOf(node),
      h(
        ".tools",
        null,
        copyButton(
          "Copy a link to this",
          () => location.href.split("#")[0] + hashOf(state.run, node.at),
        ),
        button(icon("cross"), closeInspector, { "aria-label": "Close", id: "close" }),
      ),
    ),
  );
}

function findingNote({ message: text, messages, places }, node) {
  const at = places.indexOf(node.at);
  const next = link(".more", node.run, places[(at + 1) % places.length], "Next");
  return callout(
    "warn",
    message(Object.hasOwn(messages, node.at) ? messages[node.at] : text),
    places.length > 1 && [
      " ",
      h("small", null, `${number(at + 1)} of ${number(places.length)} `, next),
    ],
  );
}

function scrollToSelection(panel) {
  const chosen = panel.querySelector(".selected, .target");
  // A system prompt and the tools belong to the first turn, but stand above it.
  const isFirst = chosen && chosen === panel.querySelector(".turn:not(.of-user)");
  const match =
    chosen?.querySelector("mark") ?? ((!chosen || isFirst) && panel.querySelector("mark"));
  const target = match || chosen;
  if (!target) return;
  const [outer, inner] = [panel.getBoundingClientRect(), target.getBoundingClientRect()];
  if (inner.bottom > outer.bottom - 40) {
    panel.scrollTop +=
      inner.top - outer.top - clamp(outer.height - inner.height - 40, 12, outer.height / 3);
  }
}

/** An image has no height until it has loaded, and then pushes down what follows it. */
function keepSelectionInSight(panel) {
  scrollToSelection(panel);
  for (const image of panel.querySelectorAll("img")) {
    image.addEventListener("load", () => scrollToSelection(panel));
  }
}

function showInspector() {
  const nodes = state.run
    ? [nearest(state.run, state.at)]
    : runs.map((run) => run.byAddress.get(state.at));
  const present = nodes.filter(Boolean);
  const lead = present[0] ?? runs[0].root;
  const tabs = tabsFor(present);
  const tab = tabs.includes(state.tab) ? state.tab : tabs[0];
  const panels = nodes.map((node) =>
    h(
      ".panel-body",
      { role: "tabpanel", tabindex: 0, "aria-label": tab },
      node ? tabBody(node, tab) : h(".faint", null, "This run has nothing at this address."),
    ),
  );
  const sides = panels.map((panel, index) =>
    h(
      ".side",
      null,
      !state.run &&
        h("header", null, sideLink(runs[index], state.at), nodes[index] && figuresOf(nodes[index])),
      panel,
    ),
  );
  const hadFocus = byId("inspector").contains(document.activeElement);
  fill(
    byId("inspector"),
    inspectorHead(lead),
    h(
      ".remarks",
      null,
      lead.at !== state.at &&
        callout("warn", "The trace has nothing at ", h("code", null, state.at), "."),
      state.run
        ? lead.findings.map((finding) => findingNote(finding, lead))
        : changesView(state.at),
    ),
    tabBar(tabs, tab),
    h(".sides", null, sides),
  );
  panels.forEach(keepSelectionInSight);
  if (hadFocus) focusInspector();
}

function focusInspector() {
  byId("inspector").querySelector("[role=tab][aria-selected=true]").focus();
}

// On a narrow screen the pane covers the overview, and gives the focus back when it closes.
const narrow = matchMedia("(max-width: 899px)");
let opener = null;

function openInspector() {
  if (!narrow.matches || byId("overview").inert) return;
  opener = document.activeElement;
  byId("overview").inert = true;
}

function closeInspector() {
  const wasOpen = byId("overview").inert;
  byId("overview").inert = false;
  (wasOpen ? opener : document.querySelector(".rows"))?.focus({ preventScroll: true });
}

narrow.addEventListener("change", () => (byId("overview").inert = false));
