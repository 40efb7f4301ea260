// Puts the page together, and keeps it in step with the selection.

function runView(run) {
  const [graph, waterfall, chart] = [graphView(run), waterfallView(run), chartView(run)];
  const isAboutSpending = run.root.reason in BUDGETS;
  const parts = (isAboutSpending ? [chart, graph, waterfall] : [graph, waterfall, chart]).filter(
    Boolean,
  );
  const lead = [outcomeView(run), noticesView(run), findingsView(run), totalsView(run)];
  return {
    element: h(
      ".stack",
      null,
      lead,
      parts.map((part) => part.element),
    ),
    mark: (at) => parts.forEach((part) => part.mark(nearest(run, at))),
  };
}

function showTop() {
  const run = state.run ?? runs[0];
  fill(
    byId("identity"),
    h("b", null, run.root.name),
    state.run && [h("code", null, run.id), h("small", null, moment(run.started))],
  );
  if (!comparison) return;
  const hadFocus = byId("views").contains(document.activeElement);
  fill(
    byId("views"),
    [null, ...runs].map((each) => {
      const anchor = link(
        "",
        each,
        (each ?? comparison).focus,
        each ? `Run ${each.side.toUpperCase()}` : "Compare",
        { transient: true },
      );
      if (each === state.run) anchor.setAttribute("aria-current", "page");
      return anchor;
    }),
  );
  if (hadFocus) byId("views").querySelector("[aria-current]").focus();
}

const views = new Map();

function show(opens) {
  if (!views.has(state.run))
    views.set(state.run, state.run ? runView(state.run) : comparisonView());
  const view = views.get(state.run);
  if (!view.element.isConnected) {
    document.body.classList.toggle("comparing", !state.run);
    fill(byId("overview"), view.element);
    showTop();
  }
  view.mark(state.at);
  if (opens) openInspector();
  showInspector();
  if (opens && narrow.matches) focusInspector();
}

function followUrl() {
  const { tab = null, place = null } = history.state ?? {};
  Object.assign(state, readHash(), { tab, place });
  if (!location.hash) byId("overview").inert = false;
  show(Boolean(location.hash));
}

addEventListener("selected", (event) => show(!event.detail.transient));
addEventListener("popstate", followUrl);
addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") closeInspector();
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  }
});
setUpSearch();
followUrl();
