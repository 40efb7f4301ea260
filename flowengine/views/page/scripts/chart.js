// The tokens or the cost of each turn, and their sum against the budget.

const PLOT = { height: 168, left: 46, right: 8, top: 14, bottom: 22, leastSlot: 4, mostSlot: 72 };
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
function turnColumns(turns, key, width, describe) {
  const { figure, label, name } = BUDGETS[key];
  const size = (turn) => turn[figure] + turn.reserved[figure];
  const tallest = largest(turns.map(size));
  const limit =
    figure === "tokens" ? turns.findLast((turn) => turn.node.limit)?.node.limit : undefined;
  const showsLimit = limit <= 2 * tallest; // A far one would flatten the columns.
  const top = showsLimit ? Math.max(limit, tallest) : tallest;
  const { y, draw, room } = plot(width, top, label, turns.length);
  const each = Math.ceil((turns.length * PLOT.leastSlot) / Math.max(room, 1));
  const slot = Math.min(PLOT.mostSlot, room / Math.ceil(turns.length / each));
  const columns = [];
  for (let first = 0; first < turns.length; first += each) {
    const some = turns.slice(first, first + each);
    const turn = some.reduce((a, b) => (size(b) > size(a) ? b : a));
    const x = PLOT.left + (first / each) * slot;
    let below = 0;
    const paid =
      figure === "cost"
        ? [["cost", turn.cost]]
        : COUNTERS.map(([counter]) => [counter, turn.usage[counter]]);
    const stack = [...paid, ["reserved", turn.reserved[figure]]].map(([part, amount]) => {
      const bottom = y(below);
      const top = y((below += amount));
      return svg(`rect.${part}`, {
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
  let title = each > 1 ? `${name} a turn: the largest of every ${each}` : `${name} a turn`;
  if (limit && !showsLimit) title += `, of a context of ${compact(limit)}`;
  if (turns.some((turn) => turn.node.summary)) title += " (a dot marks a summary)";
  const x = (turn) => PLOT.left + ((turn - 0.5) / each) * slot;
  const line = showsLimit && [
    svg("line.budget", { x1: PLOT.left, x2: PLOT.left + room, y1: y(limit), y2: y(limit) }),
    svg("text.budget", { x: PLOT.left + 2, y: y(limit) - 4 }, `context ${compact(limit)}`),
  ];
  return [h("figcaption", null, title), draw(x, columns, line)];
}

function runningTotal(scope, turns, key, width) {
  const [{ figure, label, name }, budget] = [BUDGETS[key], limitsOf(scope)[key]];
  const first = reusedUnder(scope, figure);
  let spent = first;
  const sums = turns.map((turn) => (spent += turn[figure] + turn.reserved[figure]));
  const { y, draw, room } = plot(width, Math.max(budget ?? 0, spent), label, turns.length);
  const x = (turn) => PLOT.left + (room * turn) / turns.length;
  const points = sums.map((amount, index) => `L${x(index + 1)} ${y(amount)}`);
  const line = `M${x(0)} ${y(first)}${points.join("")}`;
  const title = `${name} so far`;
  const share = Math.round((100 * charged(scope, figure)) / budget);
  const used = budget ? `: ${share}% of the budget` : `, with no ${key} set`;
  return [
    h("figcaption", null, title + used),
    draw(
      x,
      svg("path.area", { d: `${line}V${y(0)}H${x(0)}z` }),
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
  const figures = (of) => ({
    tokens: own((node) => of(node)?.tokens),
    cost: Math.max(
      0,
      own((node) => of(node)?.cost),
    ),
  });
  const reserved = figures((node) => node.reserved);
  return {
    ...figures((node) => node),
    reserved,
    usage: Object.fromEntries(usage),
    node: turn,
    at: turn.at,
  };
}

function chartView(run) {
  const all = run.nodes
    .filter((node) => node.kind === "turn")
    .sort((a, b) => a.end - b.end)
    .map(ownShare)
    .filter((turn) => turn.tokens + turn.reserved.tokens > 0);
  if (!all.length) return null;
  let [scope, turns, selected] = [run.root, all, null];
  let chosenKey = null;
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select(run, turns[clamp(turns.indexOf(selected) + step, 0, turns.length - 1)].at, {
      transient: true,
    });
  };
  const label = "What each turn used. The left and right arrow keys choose a turn.";
  const onpointerleave = () => describe(selected);
  const columns = h("figure", { tabindex: 0, "aria-label": label, onkeydown, onpointerleave });
  const total = h("figure");
  const readout = h("p.foot.readout", { "aria-live": "polite" });
  const scopes = h("select", {
    "aria-label": "Turns to chart",
    onchange: () => setScope(scopes.value),
  });

  const keys = run.root.cost ? Object.keys(BUDGETS) : [];
  const switches = keys.map((key) =>
    button(BUDGETS[key].name, () => {
      chosenKey = key;
      paint();
    }),
  );
  const shownKey = () => chosenKey ?? tightestBudget(scope);

  function describe(turn) {
    const node = turn ?? scope;
    const isCost = shownKey() === "cost_budget";
    const entry = (look, name, value) => h(`span.${look}`, null, `${name} `, h("b", null, value));
    const reserved = node.reserved?.[isCost ? "cost" : "tokens"];
    fill(
      readout,
      h("b", null, node.at || "Whole run"),
      h(
        "span.legend",
        null,
        isCost && entry("cost", "Cost", dollars(node.cost)),
        COUNTERS.map(([counter, name]) =>
          entry(isCost ? "plain" : counter, name, number(node.usage?.[counter] ?? 0)),
        ),
        reserved && entry("reserved", "Reserved", (isCost ? dollars : number)(reserved)),
      ),
    );
  }

  function paint() {
    if (!columns.clientWidth) return;
    const key = shownKey();
    switches.forEach((each, index) => each.setAttribute("aria-pressed", keys[index] === key));
    fill(columns, turnColumns(turns, key, columns.clientWidth, describe));
    fill(total, runningTotal(scope, turns, key, total.clientWidth));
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
    element: card("Usage", [switches, scopes], figures, readout),
    mark(node) {
      const around = lineage(node);
      const chosen = around.findLast((outer) => outer.kind === "turn");
      selected = all.find((turn) => turn.node === chosen);
      const choices = around.filter(
        (outer) =>
          (outer.tokens || outer.reserved) &&
          !["turn", "call", "message", "guard"].includes(outer.kind),
      );
      const budgeted = choices.findLast((outer) =>
        Object.keys(BUDGETS).some((key) => limitsOf(outer)[key]),
      );
      const stopped = choices.find((outer) => outer.at === run.budget?.owner);
      const kept =
        scope !== run.root && choices.includes(scope) ? scope : (stopped ?? budgeted ?? run.root);
      fill(
        scopes,
        choices.map((outer) => h("option", { value: outer.at }, outer.at || "Whole run")),
      );
      scopes.value = kept.at;
      kept === scope ? showSelected() : setScope(kept.at);
    },
  };
}
