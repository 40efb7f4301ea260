// Runs, newest first, with filters that live in the URL.

const RUNS_AT_ONCE = 50;
const MAX_RUNS_SHOWN = 1000;
const STATUS_FILTERS = ["running", "waiting", "completed", "failed", "stopped"];
const AGES = {
  "": "Any time",
  "1h": "Last hour",
  "1d": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
};

function runRow(run, picked, onPick) {
  const box = h("input", {
    type: "checkbox",
    "aria-label": `Compare ${run.run}`,
    onchange: onPick,
  });
  Object.assign(box, { value: run.run, checked: picked.has(run.run) });
  const reason = !["waiting", "interrupted"].includes(run.status) && run.reason;
  return h(
    "tr",
    { "data-run": run.run },
    may("read") && h("td.pick", null, h("label", null, box)),
    h(
      "td.run-name",
      null,
      h(
        "a",
        { href: `/ui/runs/${run.run}` },
        h("b", null, run.workflow),
        h("code", null, run.run.slice(0, 12)),
      ),
      h(".clipped.faint", { dir: "auto" }, run.about),
    ),
    h("td.state", null, runBadge(run), reason && h("small", null, reason)),
    h("td.when", null, timeView(run.started)),
    h("td.amount.turns", null, run.turns == null ? "–" : number(run.turns)),
    h("td.amount.tokens", null, run.tokens == null ? "–" : compact(run.tokens)),
    h("td.amount.cost", null, run.turns == null ? "–" : dollars(run.cost)),
  );
}

function totalsView([runs, cost, unpriced]) {
  const rest = unpriced > 0 && `, and ${number(unpriced)} of unknown cost`;
  return h("span", null, counted(runs, "run"), " · ", h("b", null, dollars(cost)), rest);
}

function filterMenu(label, onchange) {
  const menu = h("select.entry", { "aria-label": label, onchange: () => onchange(menu.value) });
  menu.offer = (choices, chosen) => {
    const option = ([value, text]) => Object.assign(h("option", null, text), { value });
    keepInStep(menu, choices, ([value]) => value, option);
    menu.value = chosen;
  };
  return menu;
}

function runListScreen() {
  const names = ["q", "status", "workflow", "since"];
  const filters = Object.fromEntries(names.map((name) => [name, queryValue(name)]));
  const picked = new Set(queryValue("compare") ? [queryValue("compare")] : []);
  let [limit, typing, counts] = [RUNS_AT_ONCE, null, {}];

  function filterBy(changes) {
    Object.assign(filters, changes);
    limit = RUNS_AT_ONCE;
    history.replaceState(null, "", withQuery("/ui", filters));
    showFilters();
    refresh();
    refreshTotals();
  }

  function onPick({ target }) {
    picked[target.checked ? "add" : "delete"](target.value);
    if (picked.size > 2) picked.delete([...picked][0]);
    showPicked();
  }

  function showPicked() {
    for (const box of rows.querySelectorAll("input")) box.checked = picked.has(box.value);
    const [a, b] = picked;
    fill(
      tray,
      h(
        "span",
        null,
        h("code", null, a?.slice(0, 12)),
        b ? [" and ", h("code", null, b.slice(0, 12))] : " is picked. Pick another to compare.",
      ),
      action("", "Clear", () => (picked.clear(), showPicked())),
      b && actionLink(".primary", `/ui/runs/${a}/compare/${b}`, "Compare"),
    ).hidden = !a;
  }

  function statusChip([status, count, isChosen]) {
    const attributes = { "aria-pressed": isChosen, onclick: () => filterBy({ status }) };
    return h(
      "button.chip",
      attributes,
      capital(status || "all"),
      " ",
      count != null && h("small", null, number(count)),
    );
  }

  function nothingView({ isFiltered }) {
    if (!isFiltered) {
      const start = may("run") && actionLink(".primary", "/ui/start", "Start a workflow");
      return blankView("list", "No runs yet", "A run appears here as soon as it starts.", start);
    }
    const clear = () => {
      search.value = "";
      filterBy({ q: "", status: "", workflow: "", since: "" });
    };
    const hint = "Search looks in ids, workflows, inputs, labels and first messages.";
    return blankView("lens", "No run matches", hint, action("", "Clear the filters", clear));
  }

  function footView(shown) {
    const showMore = () => ((limit += RUNS_AT_ONCE), refresh());
    const more =
      shown < MAX_RUNS_SHOWN
        ? action("", "Show more", showMore)
        : "Narrow the filters to see others.";
    return h(".list-foot", null, `The newest ${number(shown)}`, more);
  }

  /** An answer to filters that have changed since is dropped. */
  async function ask(path, more) {
    const asked = JSON.stringify(filters);
    const found = await get(path, { ...filters, ...more });
    return asked === JSON.stringify(filters) ? found : null;
  }

  async function loadRuns() {
    const found = await ask("/ui/api/runs", { limit });
    if (!found) return;
    keepInStep(
      rows,
      found.runs,
      (run) => run.run,
      (run) => runRow(run, picked, onPick),
    );
    table.hidden = !found.runs.length;
    if (found.runs.length) redraw(below, found.hasMore && found.runs.length, footView);
    else redraw(below, { isFiltered: Object.values(filters).some(Boolean) }, nothingView);
  }

  function showFilters() {
    const { statuses, workflows: known = [] } = counts;
    const offered = new Set([
      "",
      ...STATUS_FILTERS,
      ...Object.keys(statuses ?? {}),
      filters.status,
    ]);
    const countOf = (status) =>
      statuses && (status ? (statuses[status] ?? 0) : sum(Object.values(statuses)));
    const chips = [...offered].map((status) => [
      status,
      countOf(status),
      status === filters.status,
    ]);
    keepInStep(chipRow, chips, ([status]) => status, statusChip);
    const names = [...new Set(["", ...known, filters.workflow])];
    workflows.offer(
      names.map((name) => [name, name || "All workflows"]),
      filters.workflow,
    );
    ages.offer(Object.entries(AGES), filters.since);
  }

  async function loadTotals() {
    await refresh.first;
    counts = (await ask("/ui/api/totals")) ?? counts;
    showFilters();
    redraw(totals, counts.statuses && [counts.runs, counts.cost, counts.unpriced], totalsView);
  }

  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => filterBy({ q: search.value.trim() }), 150);
  };
  const search = h("input.entry", {
    type: "search",
    "aria-label": "Search runs",
    placeholder: "Search runs",
    oninput,
  });
  search.value = filters.q;
  const workflows = filterMenu("Workflow", (workflow) => filterBy({ workflow }));
  const ages = filterMenu("Started", (since) => filterBy({ since }));
  const [chipRow, totals] = [
    h(".chips", { role: "group", "aria-label": "Status" }),
    h(".list-totals", null),
  ];
  const rows = arrowKeys(h("tbody"), ".run-name a");
  const column = (selector, name) => h(`th${selector}`, { scope: "col" }, name);
  const columns = h(
    "tr",
    null,
    may("read") && h("th.pick", { "aria-label": "Compare" }),
    [column("", "Run"), column(".state", "Status"), column(".when", "Started")],
    ["Turns", "Tokens", "Cost"].map((name) => column(`.amount.${name.toLowerCase()}`, name)),
  );
  const table = h(
    "table.run-table",
    { hidden: "", "aria-label": "Runs" },
    h("thead", null, columns),
    rows,
  );
  const [below, tray] = [
    h("", null, loadingView()),
    h(".tray", { role: "region", "aria-label": "Picked runs" }),
  ];
  const refresh = poll(3, loadRuns, whileLoading(below));
  // These read every run the first time, so the newest runs go ahead of them.
  const refreshTotals = poll(3, loadTotals);
  refresh.first.then(countWaiting);
  showFilters();
  showPicked();
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || isTyping(event)) return;
    event.preventDefault();
    search.select();
  });
  return h(
    ".screen",
    null,
    heading("Runs", !may("read") && "Those that your token started."),
    may("read") && mayHaveQuotas && quotaStrip(),
    h(".filters", { role: "search" }, search, workflows, ages),
    h("section.card", null, h(".list-head", null, chipRow, totals), table, below),
    tray,
  );
}
