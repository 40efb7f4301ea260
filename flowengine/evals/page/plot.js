// Each variant's score, with its interval, against its cost.

const PLOT = { height: 230, left: 44, right: 18, top: 14, bottom: 42, letter: 6.6, line: 14 };

/** Tokens stand in for dollars where a price is unknown, or all are free. */
function costAxis() {
  const costs = report.variants.map((variant) => variant.cost_usd_per_row);
  if (!costs.includes(null) && costs.some(Boolean)) {
    const values = costs.map((cost) => cost * 1000);
    return { title: "Cost of 1,000 rows", values, text: (cost) => roundDollars(cost) };
  }
  const values = report.variants.map((v) => v.usage.total_tokens / (v.rows * report.repeat));
  return { title: "Tokens a row", values, text: compact };
}

function plot(at) {
  const figure = h("figure.tradeoff");
  onWidth(figure, (width) => fill(figure, drawPlot(at, width)));
  return figure;
}

function drawPlot(at, width) {
  const scores = report.variants.map((variant) => variant.scores[at]);
  const { expect } = scores[0];
  const axis = costAxis();
  const [right, floor] = [width - PLOT.right, PLOT.height - PLOT.bottom];
  const maximum = largest(axis.values) * 1.25 || 1;
  const lowest = Math.min(expect ?? 1, ...scores.map((score) => score.low));
  const from = Math.max(0, Math.floor(lowest * 10 - 0.2) / 10);
  const x = (cost) => PLOT.left + 8 + (cost / maximum) * (right - PLOT.left - 8);
  const y = (score) => floor - ((score - from) / (1 - from)) * (floor - PLOT.top);
  const across = (kind, level) => svg(`line.${kind}`, { x1: PLOT.left, x2: right, y1: y(level), y2: y(level) });
  const levels = ticks(1 - from + 1e-9, 6).map((step) => 1 - step);
  const grid = levels.map((level) => [
    across("rule", level),
    svg("text.end", { x: PLOT.left - 8, y: y(level) + 4 }, Math.abs(level).toFixed(2)),
  ]);
  grid.push(across("axis", from));
  const costs = ticks(maximum, Math.max(2, width / 80)).map((cost) =>
    svg("text.middle", { x: x(cost), y: floor + 17 }, axis.text(cost)),
  );
  const title = svg("text.middle", { x: (PLOT.left + right) / 2, y: floor + 34 }, axis.title);
  const expected = expect != null && [
    across("expected", expect),
    svg("text", { x: PLOT.left + 4, y: y(expect) + 13 }, "expected"),
  ];
  const places = [];
  for (const index of [...scores.keys()].sort((a, b) => axis.values[a] - axis.values[b])) {
    // Variants of the same cost would hide each other.
    const left = Math.max(x(axis.values[index]), (places.at(-1)?.left ?? 0) + 7);
    places.push({ index, left });
  }
  const labels = [];
  const points = places.map(({ index, left }) => {
    const { mean, low, high } = scores[index];
    const { name } = report.variants[index];
    const text = name.length > 18 ? `${name.slice(0, 17)}…` : name;
    const size = text.length * PLOT.letter;
    const isCrowded = places.some((other) => other.left > left && other.left < left + size + 14);
    const goesLeft = left + size + 10 > width || (isCrowded && left - size - 10 > PLOT.left);
    const label = { x: goesLeft ? left - size - 9 : left + 9, y: y(mean) + 4, size };
    const covers = (other) =>
      Math.abs(other.y - label.y) < PLOT.line && other.x < label.x + size && label.x < other.x + other.size;
    while (labels.some(covers)) label.y += PLOT.line;
    labels.push(label);
    const whisker = `M${left - 4} ${y(low)}h8m-4 0V${y(high)}m-4 0h8`;
    return svg(
      `g.point.${hue(index)}`,
      null,
      svg("title", null, `${name}: ${fixed(mean)} (${fixed(low)} to ${fixed(high)})`),
      svg("path", { d: whisker }),
      svg("circle", { cx: left, cy: y(mean), r: 4.5 }),
      svg(goesLeft ? "text.end" : "text", { x: goesLeft ? left - 9 : label.x, y: label.y }, text),
    );
  });
  const about = { role: "img", "aria-label": `${report.scores[at]} against ${axis.title.toLowerCase()}` };
  return svg("svg", { width, height: PLOT.height, ...about }, grid, costs, title, expected, points);
}
