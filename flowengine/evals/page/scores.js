// The verdict, and the tables of scores and costs.

const report = JSON.parse(byId("data").textContent);
const [firstVariant] = report.variants;
const fixed = (value) => value.toFixed(3);
const signed = (value) => `${value < 0 ? "−" : "+"}${fixed(Math.abs(value))}`;
const smallDollars = (amount) =>
  amount > 0 && amount < 0.01 ? `$${Number(amount.toPrecision(3))}` : dollars(amount);
const named = (text) =>
  text
    .replace(/(?<=^| )--[a-z-]+/g, "`$&`")
    .split(/`([^`\n]+)`/)
    .map((part, index) => (index % 2 ? h("code", null, part) : part));
const hue = (index) => `hue${index % 6}`;
const variantName = (index) =>
  h(`span.variant.${hue(index)}`, null, h("i"), report.variants[index].name);

function verdict() {
  const tone = { passed: "good", failed: "bad" }[report.status] ?? "warn";
  const body = h(
    ".body",
    null,
    h("h1", null, capital(report.status)),
    [...report.reasons, ...comparisons()].map((reason) => h("p.why", null, named(reason))),
    report.notes.map((note) => h(".callout.warn", null, icon("warn"), h("", null, named(note)))),
  );
  return h(`section.outcome.${tone}`, null, h(".emblem", null, icon(tone)), body);
}

/** A sentence for each later variant: on which scores it clearly differs from the first. */
function comparisons() {
  if (!["passed", "failed"].includes(report.status)) return [];
  return report.variants.slice(1).map(({ name, scores }) => {
    const where = (word, test) => {
      const names = report.scores.filter((_, at) => test(scores[at].change));
      return names.length && `${word} on \`${names.join("`, `")}\``;
    };
    const found = [where("better", (c) => c.low > 0), where("worse", (c) => c.high < 0)];
    const how = found.filter(Boolean).join(" and ") || "not clearly better or worse";
    return `Compared with \`${firstVariant.name}\`, \`${name}\` is ${how}.`;
  });
}

function changeCell(change) {
  if (!change) return h("td.faint", null, "–");
  const tone = change.low > 0 ? "good" : change.high < 0 ? "bad" : "idle";
  const range = h("small", null, `${signed(change.low)} to ${signed(change.high)}`);
  return h("td", null, h(`span.tag.${tone}`, null, signed(change.mean)), range);
}

function table(headings, rows) {
  const head = h("tr", null, headings.map((text) => text && h("th", { scope: "col" }, text)));
  return h(".scrolls", { tabindex: 0 }, h("table", null, h("thead", null, head), h("tbody", null, rows)));
}

function scoreCard(name, at) {
  const hasOthers = report.variants.length > 1;
  const hasBaseline = report.variants.some(({ scores }) => scores[at].baseline);
  const rows = report.variants.map(({ scores: { [at]: score } }, index) => {
    const mean = h(score.failures.length ? "b.short" : "b", null, fixed(score.mean));
    return h(
      "tr",
      null,
      h("th", { scope: "row" }, variantName(index)),
      h("td", null, mean, h("small", null, `${fixed(score.low)} to ${fixed(score.high)}`)),
      hasOthers && changeCell(score.change),
      hasBaseline && changeCell(score.baseline),
    );
  });
  const change = hasOthers && `Change from ${firstVariant.name.slice(0, 16)}`;
  const headings = ["Variant", "Mean", change, hasBaseline && "Since the baseline"];
  const { expect } = firstVariant.scores[at];
  const about = h("small", null, "95% intervals", expect != null && ` · expected ${expect}`);
  return card(name, about, h(".beside", null, table(headings, rows), plot(at)));
}

function costCard() {
  const hasJudges = report.variants.some(({ judges }) => judges.usage.total_tokens);
  const rows = report.variants.map((variant, index) => {
    const runs = number(variant.rows * report.repeat);
    const cells = [
      `${number(variant.statuses.completed ?? 0)} of ${runs}`,
      smallDollars(variant.cost_usd_per_row),
      variant.seconds_per_row == null ? "–" : duration(variant.seconds_per_row),
      number(variant.usage.total_tokens),
      dollars(variant.cost_usd),
      hasJudges && dollars(variant.judges.cost_usd),
    ];
    const name = h("th", { scope: "row" }, variantName(index));
    return h("tr", null, name, cells.map((text) => text && h("td", null, text)));
  });
  const headings = ["Variant", "Completed", "Cost a row", "Time a row", "Tokens", "Cost"];
  return card("Cost and time", null, table([...headings, hasJudges && "Judges"], rows));
}
