// The tokens of each turn, cached and not, and their sum against the budget.

const PLOT = { height: 168, left: 46, right: 8, top: 14, bottom: 22, leastSlot: 4, mostSlot: 72 };
const BUDGETS = {
  token_budget: { of: (node) => node.tokens, label: compact, title: "Tokens so far" },
  cost_budget: { of: (node) => node.cost ?? 0, label: roundDollars, title: "Cost so far" },
};

function limitsOf(node) {
  if (node.kind === "run") return node.run.limits;
  return (node.items == null && node.run.steps.get(node.step)?.limits) || {};
}

/** Axes for values up to `maximum`. `y` places a value, and `draw` makes the picture. */
function plot(width, maximum, label, count) {
  const floor = PLOT.height - PLOT.bottom;
  const y = (value) => floor - ((floor - PLOT.top) * value) / (maximum || 1);
  const grid = ticks(maximum, 5).map((value) => [
    svg("line.grid", { x1: PLOT.left, x2: width - PLOT.right, y1: y(value), y2: y(value) }),
    svg("text.end", { x: PLOT.left - 8, y: y(value) + 4 }, label(value)),
  ]);
  const draw = (x, ...marks) => {
    const turns = ticks(count, clamp(Math.floor(width / 44), 1, count)).map((turn) => turn || 1);
    const labels = [...new Set(turns)].map((turn) =>
      svg("text.middle", { x: x(turn), y: PLOT.height - 5 }, number(turn)),
    );
    return svg("svg", { width, height: PLOT.height, "aria-hidden": true }, grid, labels, marks);
  };
  return { y, draw, room: width - PLOT.left - PLOT.right };
}

/** Where turns outnumber the room, a column stands for the largest of several. */
function turnColumns(turns, width, describe) {
  const tallest = largest(turns.map((turn) => turn.tokens));
  const limit = turns.findLast((turn) => turn.node.limit)?.node.limit;
  const showsLimit = limit <= 2 * tallest; // A far one would flatten the columns.
  const top = showsLimit ? Math.max(limit, tallest) : tallest;
  const { y, draw, room } = plot(width, top, compact, turns.length);
  const each = Math.ceil((turns.length * PLOT.leastSlot) / Math.max(room, 1));
  const slot = Math.min(PLOT.mostSlot, room / Math.ceil(turns.length / each));
  const columns = [];
  for (let first = 0; first < turns.length; first += each) {
    const some = turns.slice(first, first + each);
    const turn = some.reduce((a, b) => (b.tokens > a.tokens ? b : a));
    const x = PLOT.left + (first / each) * slot;
    let below = 0;
    const stack = COUNTERS.map(([counter]) => {
      const bottom = y(below);
      const top = y((below += turn.usage[counter] ?? 0));
      return svg(`rect.${counter}`, {
        x: x + 0.16 * slot,
        width: 0.68 * slot,
        y: top,
        height: bottom - top,
      });
    });
    const events = {
      onclick: () => select(turn.node.run, turn.at),
      onpointerenter: () => describe(turn),
    };
    const height = PLOT.height - PLOT.bottom - 4;
    columns.push(
      svg(
        "g.column",
        events,
        svg("rect.reach", { x, width: slot, y: 4, height, rx: 3 }),
        stack,
        some.some((one) => one.node.summary) &&
          svg("circle", { cx: x + slot / 2, cy: PLOT.height - PLOT.bottom, r: 3 }),
      ),
    );
    for (const one of some) one.column = columns.at(-1);
  }
  let title = each > 1 ? `Tokens a turn: the largest of every ${each}` : "Tokens a turn";
  if (limit && !showsLimit) title += `, of a context of ${compact(limit)}`;
  if (turns.some((turn) => turn.node.summary)) title += " (a dot marks a summary)";
  const x = (turn) => PLOT.left + ((turn - 0.5) / each) * slot;
  const line = showsLimit && [
    svg("line.budget", { x1: PLOT.left, x2: PLOT.left + room, y1: y(limit), y2: y(limit) }),
    svg("text.budget", { x: PLOT.left + 2, y: y(limit) - 4 }, `context ${compact(limit)}`),
  ];
  return [h("figcaption", null, title), draw(x, columns, line)];
}

/** Drawn against the budget that is nearest to being spent. */
function runningTotal(scope, turns, width) {
  const limits = limitsOf(scope);
  const share = (key) => (limits[key] ? BUDGETS[key].of(scope) / limits[key] : 0);
  const key = share("cost_budget") > share("token_budget") ? "cost_budget" : "token_budget";
  const [{ of, label, title }, budget] = [BUDGETS[key], limits[key]];
  const { y, draw, room } = plot(width, Math.max(budget ?? 0, of(scope)), label, turns.length);
  const x = (turn) => PLOT.left + (room * turn) / turns.length;
  let spent = 0;
  const points = turns.map((turn, index) => `L${x(index + 1)} ${y((spent += of(turn)))}`);
  const line = `M${x(0)} ${y(0)}${points.join("")}`;
  const used = budget ? `: ${Math.round(100 * share(key))}% of the budget` : ", with no budget set";
  return [
    h("figcaption", null, title + used),
    draw(
      x,
      svg("path.area", { d: `${line}V${y(0)}z` }),
      svg("path.line", { d: line }),
      svg("circle", { cx: x(turns.length), cy: y(spent), r: 3 }),
      budget && [
        svg("line.budget", { x1: x(0), x2: x(turns.length), y1: y(budget), y2: y(budget) }),
        svg("text.budget", { x: x(0) + 2, y: y(budget) - 4 }, `${key} ${label(budget)}`),
      ],
    ),
  ];
}

/** A turn's figures hold those of any workflow that it called as a tool. These do not. */
function ownShare(turn) {
  const own = (of) => (of(turn) ?? 0) - sum(turn.children.map((call) => of(call) ?? 0));
  const usage = COUNTERS.map(([counter]) => [counter, own((node) => node.usage?.[counter])]);
  const figures = { tokens: own((node) => node.tokens), cost: own((node) => node.cost) };
  return { ...figures, usage: Object.fromEntries(usage), node: turn, at: turn.at };
}

function chartView(run) {
  const all = run.nodes
    .filter((node) => node.kind === "turn")
    .sort((a, b) => a.end - b.end)
    .map(ownShare)
    .filter((turn) => turn.tokens > 0);
  if (!all.length) return null;
  let [scope, turns, selected] = [run.root, all, null];
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select(run, turns[clamp(turns.indexOf(selected) + step, 0, turns.length - 1)].at, {
      transient: true,
    });
  };
  const label = "Tokens of each turn. The left and right arrow keys choose a turn.";
  const onpointerleave = () => describe(selected);
  const columns = h("figure", { tabindex: 0, "aria-label": label, onkeydown, onpointerleave });
  const total = h("figure");
  const readout = h("p.foot.readout", { "aria-live": "polite" });
  const scopes = h("select", {
    "aria-label": "Turns to chart",
    onchange: () => setScope(scopes.value),
  });

  function describe(turn) {
    const node = turn ?? scope;
    fill(
      readout,
      h("b", null, node.at || "Whole run"),
      h(
        "span.legend",
        null,
        COUNTERS.map(([counter, name]) =>
          h(`span.${counter}`, null, `${name} `, h("b", null, number(node.usage[counter] ?? 0))),
        ),
      ),
    );
  }

  function paint() {
    if (!columns.clientWidth) return;
    fill(columns, turnColumns(turns, columns.clientWidth, describe));
    fill(total, runningTotal(scope, turns, total.clientWidth));
    showSelected();
  }

  function showSelected() {
    columns.querySelector(".selected")?.classList.remove("selected");
    selected?.column?.classList.add("selected");
    describe(selected);
  }

  function setScope(at) {
    scope = run.byAddress.get(at) ?? run.root;
    turns = all.filter((turn) => lineage(turn.node).includes(scope));
    paint();
  }

  const figures = h(".figures", null, columns, total);
  onWidth(figures, paint);
  return {
    element: card("Tokens", scopes, figures, readout),
    mark(node) {
      const around = lineage(node);
      const chosen = around.findLast((outer) => outer.kind === "turn");
      selected = all.find((turn) => turn.node === chosen);
      const choices = around.filter(
        (outer) => outer.tokens && !["turn", "call"].includes(outer.kind),
      );
      const budgeted = choices.findLast((outer) =>
        Object.keys(BUDGETS).some((key) => limitsOf(outer)[key]),
      );
      const kept = scope !== run.root && choices.includes(scope) ? scope : (budgeted ?? run.root);
      fill(
        scopes,
        choices.map((outer) => h("option", { value: outer.at }, outer.at || "Whole run")),
      );
      scopes.value = kept.at;
      kept === scope ? showSelected() : setScope(kept.at);
    },
  };
}
