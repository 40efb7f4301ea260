// Two runs, aligned by address: their outcomes, the first difference, and every other.

const rowsByAddress = new Map(comparison?.rows.map((row) => [row.at, row]));

function sideLink(run, at) {
  const name = run.side.toUpperCase();
  return link(`.side-name.side-${run.side}`, run, at, [
    h("b", null, name),
    h("code", null, run.id),
  ]);
}

/** What each run has at an item's address, so that a shifted list can be seen. */
function itemNamesView(at) {
  const names = runs.map((run) => run.itemNames.get(at));
  if (names[0] === names[1]) return names[0] && h("bdi", null, names[0]);
  const from = Object.hasOwn(comparison.moved, at) && comparison.moved[at];
  return [
    runs.map(
      ({ side }, index) =>
        names[index] &&
        h(
          `span.item-name.side-${side}`,
          null,
          h("i", null, side.toUpperCase()),
          " ",
          h("bdi", null, names[index]),
          " ",
        ),
    ),
    from && `(${from.slice(from.lastIndexOf("["))} in A)`,
  ];
}

function itemNote(at) {
  const node = runs.map((run) => run.byAddress.get(at)).find(Boolean);
  const item = lineage(node).findLast((outer) => runs.some((run) => run.itemNames.has(outer.at)));
  return (
    item && h("p.item-note", null, h("code", null, labelOf(item)), " ", itemNamesView(item.at))
  );
}

function changesView(at) {
  return [itemNote(at), rowsByAddress.get(at)?.changes.map(changeView)];
}

function bothOutcomes() {
  const totals = runs.map(totalsOf);
  const outcome = (run) =>
    h(
      "td",
      null,
      h(
        "p",
        null,
        badge(run.root.status),
        " ",
        run.root.reason && h("code", null, run.root.reason),
      ),
      run.root.error && h("p.text.gist", null, message(gist(run.root.error))),
      run.notices.length > 0 && h("span.tag.warn", null, "This trace is not whole"),
    );
  const hasReuse = totals.some((each) => each.reused);
  const figure = (name, key, format, isComparable = true) => {
    const [a, b] = totals.map((each) => each[key]);
    const growth = isComparable && a && b != null ? Math.round((100 * (b - a)) / a) : 0;
    return h(
      "tr",
      null,
      h("th", { scope: "row" }, name),
      h("td", null, format(a)),
      h(
        "td",
        null,
        format(b),
        " ",
        growth && h("small", null, `${growth > 0 ? "+" : "−"}${number(Math.abs(growth))}%`),
      ),
    );
  };
  const found = (run) =>
    h(
      "td",
      null,
      run.findings.length
        ? run.findings
            .slice(0, 5)
            .map((finding) => link(".tag.warn", run, finding.at, finding.title))
        : "none",
    );
  return h(
    "section.card",
    { "aria-label": "Outcome" },
    h(
      `table.both.${hasReuse ? "forked" : ""}`,
      null,
      h(
        "tr",
        null,
        h("td"),
        runs.map((run) => h("th", { scope: "col" }, sideLink(run, run.focus))),
      ),
      h("tr", null, h("th", { scope: "row" }, "Outcome"), runs.map(outcome)),
      h("tr", null, h("th", { scope: "row" }, "Findings"), runs.map(found)),
      figure("Time", "seconds", duration, !hasReuse),
      figure("Turns", "turns", number),
      hasReuse
        ? [
            figure("Reused turns", "reused", number, false),
            figure("Tokens, paid", "tokens", number),
            figure("Tokens, like for like", "wholeTokens", number),
            figure("Cost, paid", "cost", dollars),
            figure("Cost, like for like", "wholeCost", dollars),
          ]
        : [figure("Tokens", "tokens", number), figure("Cost", "cost", dollars)],
    ),
    hasReuse &&
      h(
        "p.foot",
        null,
        "A fork spends no money and no time on what it reuses. ",
        "Like for like counts those turns at what they used when they were recorded.",
      ),
  );
}

function comparisonView() {
  const { first, setup, rows } = comparison;
  const differing = new Set(rows.filter((row) => row.state !== "same").map((row) => row.at));
  const nodesOf = (row) => runs.map((run) => run.byAddress.get(row.at));
  const around = new Set(
    [...differing].flatMap((at) => lineage(nodesOf({ at }).find(Boolean)).map((node) => node.at)),
  );

  function draw(row) {
    const nodes = nodesOf(row);
    const node = nodes.find(Boolean);
    const cell = (each) =>
      h(
        `.cell.${toneOf(each?.status)}`,
        { title: each?.status },
        each
          ? [
              icon(toneOf(each.status)),
              h("small", null, wholeTokens(each) && compact(wholeTokens(each))),
            ]
          : "–",
      );
    const what =
      { only_a: "only in A", only_b: "only in B" }[row.state] ??
      row.changes.map((change) => change.what).join(", ");
    return h(
      ".row.pair",
      { role: "option", "data-at": row.at, title: row.at },
      h(
        ".name",
        { style: { paddingLeft: px(14 + 12 * Math.min(node.depth, 10)) } },
        kindIcon(node),
        h("b", null, labelOf(node)),
        node.kind === "item" && h("span.item-names", null, itemNamesView(row.at)),
        what && h("small.changed", null, what),
      ),
      nodes.map(cell),
    );
  }

  const choose = (row, transient) => select(null, row.at, { transient });
  const list = rowList({ role: "listbox", label: "Addresses of both runs", draw, choose });
  const refresh = () => list.show(only.checked ? rows.filter((row) => around.has(row.at)) : rows);
  const only = h("input", { type: "checkbox", onchange: refresh });
  only.checked = differing.size > 0;
  refresh();
  const headline = first
    ? ["First difference at ", addressLink(null, first.at)]
    : "The two runs did the same";
  return {
    element: h(
      ".stack",
      null,
      h(
        `section.outcome.${first ? "wait" : "good"}`,
        { "aria-label": "First difference" },
        h(
          ".body",
          null,
          h("h1", null, headline),
          first
            ? [itemNote(first.at), changeView(first)]
            : h("p", null, "Every request, reply, call and result is equal."),
        ),
      ),
      bothOutcomes(),
      setup.length > 0 &&
        card("What the runs were given", null, h(".changes", null, setup.map(changeView))),
      card(
        "By address",
        h("label.faint", null, only, " Differences only"),
        h(
          ".row.pair.heading",
          { "aria-hidden": true },
          h(".name", null, `${number(differing.size)} of ${number(rows.length)} differ`),
          h(".cell", null, "A"),
          h(".cell", null, "B"),
        ),
        list.element,
      ),
    ),
    mark: (at) => list.mark(rowsByAddress.get(at)),
  };
}
