// Two runs, aligned by address: their outcomes, the first difference, and every other.

const rowsByAddress = new Map(comparison?.rows.map((row) => [row.at, row]));

function sideLink(run, at) {
  const name = run.side.toUpperCase();
  return link(`.side-name.side-${run.side}`, run, at, [
    h("b", null, name),
    h("code", null, run.id),
  ]);
}

const isInsideWord = (line, at) => /[\w\ud800-\udfff]{2}/.test(line.slice(at - 1, at + 1));

/** A changed line, with the stretch in which it differs from its partner stressed. */
function stressed(line, partner) {
  if (!partner) return line.slice(1);
  let [head, tail] = [1, 0];
  const maximum = Math.min(line.length, partner.length);
  while (head < maximum && line[head] === partner[head]) head += 1;
  while (head + tail < maximum && line.at(-1 - tail) === partner.at(-1 - tail)) tail += 1;
  while (head > 1 && isInsideWord(line, head)) head -= 1;
  while (tail > 0 && isInsideWord(line, line.length - tail)) tail -= 1;
  const end = line.length - tail;
  return [line.slice(1, head), h("em", null, line.slice(head, end)), line.slice(end)];
}

function diffView(change) {
  if (change.only) return h("p", null, `Only run ${change.only} has this.`);
  const draw = (line, index, lines) => {
    const [side, step, sign] = { "-": ["a", 1, "+"], "+": ["b", -1, "-"] }[line[0]] ?? [];
    const partner = side && lines[index + step]?.[0] === sign && lines[index + step];
    return h(
      `.${side ? `side-${side}` : "faint"}`,
      null,
      h("b", null, side?.toUpperCase()),
      h("code", null, line === "@" ? "⋯" : stressed(line, partner)),
    );
  };
  return h(".diff", null, change.lines.map(draw));
}

const changeView = (change) =>
  h("", null, !change.only && h("h4", null, change.what), diffView(change));

function changesView(at) {
  return rowsByAddress.get(at)?.changes.map(changeView);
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
      run.root.error && h("p.answer", null, message(run.root.error.slice(0, 400))),
      run.notices.length > 0 && h("span.tag.warn", null, "This trace is not whole"),
    );
  const figure = (name, key, format) => {
    const [a, b] = totals.map((each) => each[key]);
    const growth = a && b != null ? Math.round((100 * (b - a)) / a) : 0;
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
      "table.both",
      null,
      h(
        "tr",
        null,
        h("td"),
        runs.map((run) => h("th", { scope: "col" }, sideLink(run, run.focus))),
      ),
      h("tr", null, h("th", { scope: "row" }, "Outcome"), runs.map(outcome)),
      h("tr", null, h("th", { scope: "row" }, "Findings"), runs.map(found)),
      figure("Time", "seconds", duration),
      figure("Turns", "turns", number),
      figure("Tokens", "tokens", number),
      figure("Cost", "cost", dollars),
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
          ? [icon(toneOf(each.status)), h("small", null, each.tokens && compact(each.tokens))]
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
            ? changeView(first)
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
