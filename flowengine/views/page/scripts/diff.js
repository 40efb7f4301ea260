// A diff with line numbers. What is folded away, between lines or inside one, can be opened.

const DIFF = { context: 2, run: 8, rows: 200, kept: 48, alone: 400 };

function numberedLines(lines) {
  let [a, b] = [0, 0];
  return lines.map((line) => {
    const [sign, ...pieces] = typeof line === "string" ? [" ", line] : line;
    return { sign, pieces, a: sign !== "+" && ++a, b: sign !== "-" && ++b };
  });
}

/** A text without its middle, which a button brings back. */
function elided(text, head, tail) {
  if (text.length <= head + tail + DIFF.kept) return text;
  const whole = (index) => index - (/[\udc00-\udfff]/.test(text[index] ?? "") ? 1 : 0);
  const [from, to] = [whole(head), whole(text.length - tail)];
  const label = `Show ${counted(to - from, "more character")}`;
  const onclick = () => {
    gap.closest(".diff").focus({ preventScroll: true });
    gap.replaceWith(h("span", null, text.slice(from, to)));
  };
  const gap = h("button.gap", { onclick, title: label, "aria-label": label }, "⋯");
  return [text.slice(0, from), gap, text.slice(to)];
}

function diffLine({ sign, pieces, a, b }) {
  const side = { "-": "a", "+": "b" }[sign];
  const last = pieces.length - 1;
  const piece = (text, index) => {
    if (!last) return elided(text, side ? DIFF.alone : DIFF.alone / 2, DIFF.kept);
    if (index % 2) return text && h("em", null, elided(text, DIFF.alone, DIFF.kept));
    return elided(text, index ? DIFF.kept : 0, index < last ? DIFF.kept : 0);
  };
  return h(
    `.${side ? `side-${side}` : "faint"}`,
    null,
    [a, b].map((line) => h("span.number", null, line)),
    h("b", null, side?.toUpperCase()),
    h("code", null, pieces.map(piece)),
  );
}

/** Rows for lines, and an array for each stretch that is folded away. */
function foldedRuns(lines) {
  const runs = [];
  for (const line of lines) {
    if (runs.at(-1)?.[0].sign === line.sign) runs.at(-1).push(line);
    else runs.push([line]);
  }
  return runs.flatMap((run, index) => {
    const [head, tail] =
      run[0].sign === " "
        ? [index ? DIFF.context : 0, index < runs.length - 1 ? DIFF.context : 0]
        : [DIFF.run - 2, 2];
    if (run.length <= head + tail + 1) return run;
    const end = run.length - tail;
    return [...run.slice(0, head), run.slice(head, end), ...run.slice(end)];
  });
}

function diffGap(lines) {
  const what = lines[0].sign === " " ? "unchanged line" : "more line";
  const onclick = () => {
    gap.closest(".diff").focus({ preventScroll: true });
    gap.replaceWith(...paged(lines, DIFF.rows, diffLine));
  };
  const gap = h("button.more", { onclick }, `Show ${counted(lines.length, what)}`);
  return gap;
}

function diffView(change) {
  if (change.only) return h("p", null, `Only run ${change.only} has this.`);
  const lines = numberedLines(comparison.diffs[change.diff]);
  const draw = (row) => (Array.isArray(row) ? diffGap(row) : diffLine(row));
  const element = h(".diff", { tabindex: 0 }, paged(foldedRuns(lines), DIFF.rows, draw));
  element.style.setProperty("--digits", String(lines.length).length);
  return element;
}

function changeView(change) {
  if (change.only) return diffView(change);
  const changed = comparison.diffs[change.diff].filter(Array.isArray);
  const count = (sign) => changed.filter((line) => line[0] === sign).length;
  const toggle = () => tall.setAttribute("aria-pressed", element.classList.toggle("tall"));
  const tall = button("Expand", toggle, { "aria-pressed": false });
  const size = `${counted(count("-"), "line")} of A, ${number(count("+"))} of B`;
  const isLong = comparison.diffs[change.diff].length > 6;
  const element = h(
    ".change",
    null,
    h("header", null, h("h4", null, change.what), isLong && [h("small", null, size), tall]),
    diffView(change),
  );
  return element;
}
