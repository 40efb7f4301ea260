// Which label was taken for which.

function matrix({ labels, answers, cells }) {
  const headings = [...answers, h("em", null, "all others"), h("em", null, "no answer")];
  const shown = [...headings.keys()].filter((at) => at < labels.length || cells.some((row) => row[at]));
  const head = shown.map((at) => h("th", { scope: "col" }, h("span", null, headings[at] || "(empty)")));
  const rows = cells.map((row, index) => {
    const cell = (at) => {
      const element = h(`td.${at === index ? "good" : "bad"}`, null, row[at] ? number(row[at]) : "·");
      element.style.setProperty("--share", row[at] ? percent(0.12 + (0.4 * row[at]) / sum(row)) : "0%");
      return element;
    };
    const name = h("th", { scope: "row", title: labels[index] }, labels[index] || "(empty)");
    return h("tr", null, name, shown.map(cell));
  });
  const isLong = innerWidth < 600 || answers.some((answer) => answer.length > 9);
  const body = [h("thead", null, h("tr", null, h("td"), head)), h("tbody", null, rows)];
  return h(".scrolls", { tabindex: 0 }, h(`table.matrix${isLong ? ".upright" : ""}`, null, body));
}

function mostConfused({ pairs }) {
  const row = ([label, answer, count]) =>
    h("tr", null, [label, answer ?? "no answer", number(count)].map((text) => h("td", null, text)));
  return table(["Label", "Answer", "Runs"], pairs.map(row));
}

function confusionCard(score) {
  const tables = report.confusion.filter((found) => found.score === score);
  const one = (found) => {
    const index = report.variants.findIndex(({ name }) => name === found.variant);
    return h("", null, h("h3", null, variantName(index)), (found.pairs ? mostConfused : matrix)(found));
  };
  const about = tables[0]?.pairs ? "the most frequent" : "labels down, answers across";
  const body = h(".matrices", null, tables.map(one));
  return tables.length > 0 && card(`Confusion: ${score}`, h("small", null, about), body);
}
