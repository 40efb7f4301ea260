// The lines of the workflow behind a step, from the copy that the trace holds.

const LINES_AROUND = 400;
const YAML_LINE = /^(\s*(?:- )?)([\w.-]+:(?=\s|$))?(.*)$/s;

function yamlLine(text) {
  const [, indent, key, rest] = text.match(YAML_LINE);
  if (!key && rest.startsWith("#")) return h("span.faint", null, marked(text));
  if (state.query?.test(text)) return marked(text);
  const parts = rest.split(/(\{\{[^{}]*\}\})/);
  return [
    indent,
    key && h("span.key", null, key),
    parts.map((part, index) => (index % 2 ? h("span.literal", null, part) : part)),
  ];
}

/** `place` is a line that was asked for, as that of a limit. */
function sourceView(node, place) {
  const { run } = node;
  const step = stepOf(node);
  const file = place?.file ?? step?.file ?? run.workflow;
  const text = run.sources.get(file);
  if (text == null) return h(".faint", null, "The trace holds no copy of this file.");
  const [first, last] = place?.last
    ? [place.line, place.last]
    : step?.file === file
      ? step.lines
      : [];
  const cause = run.place?.file === file && run.place.line;
  const target = place?.line ?? first ?? 1;
  const lines = text
    .replace(/\r?\n$/, "")
    .split(/\r?\n/)
    .map((line, index) => [index + 1, line]);
  const draw = ([at, line]) => {
    const looks = [
      at >= first && at <= last && "within",
      at === target && "target",
      at === place?.line && "asked",
      at === cause && `cause.${run.root.reason === "guard" ? "warn" : toneOf(run.root.status)}`,
    ];
    return h(
      `.line.${looks.filter(Boolean).join(".")}`,
      null,
      h("span.number", { "aria-hidden": true }, at),
      h("code", null, /\.ya?ml$/i.test(file) ? yamlLine(line) : marked(line)),
    );
  };
  const names = [...run.sources.keys()];
  const onchange = () => select(run, node.at, { place: { file: names[files.selectedIndex] } });
  const files = h(
    "select",
    { "aria-label": "File", onchange },
    names.map((name) => h("option", null, name)),
  );
  files.selectedIndex = names.indexOf(file);
  return h(
    ".source",
    null,
    h(
      "header",
      null,
      names.length > 1 && state.run ? files : h("b.mono", null, file),
      first && h("small", null, first === last ? `line ${first}` : `lines ${first} to ${last}`),
    ),
    run.overrides.length > 0 &&
      callout(
        "wait",
        "Changed for this run: ",
        run.overrides.map((override) => [h("code", null, override), " "]),
      ),
    h(".lines", null, paged(lines, 2 * LINES_AROUND, draw, Math.max(0, target - LINES_AROUND))),
  );
}
