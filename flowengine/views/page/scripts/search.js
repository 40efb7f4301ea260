// Search over addresses, messages, arguments, results, errors and the workflow's files.

const MAX_HITS = 50;

/** A message is shown without the backticks around its names. */
const messageTexts = (text) => [text, text.replace(/`([^`\n]+)`/g, "$1")];

function textsOf(node) {
  const { run } = node;
  const blocks = [...(node.content ?? []), ...(node.blocks ?? []), ...(node.unrun ?? [])];
  const files = (node.said ?? []).flatMap((said) => said.files).map((key) => run.parts[key]?.value);
  const opening = node.name === "turn1" || node.takesOver ? [node.parts?.system, node.parts?.tools] : [];
  const messages = [node.error, ...(node.history ?? []).map((entry) => entry.text)];
  return [
    node.tool,
    node.arguments,
    ...messages.filter(Boolean).flatMap(messageTexts),
    node.output,
    node.excerpt,
    node.guardReply,
    node.asked,
    node.takesOver && node.agent,
    node.by,
    ...(node.at === CHAT ? run.unread.map((unread) => unread.text) : []),
    node.kind === "run" && run.inputs,
    ...opening.map((key) => run.parts[key]?.value),
    ...(node.said ?? []).map((said) => said.text),
    ...files,
    ...blocks.map((block) => block.value),
    node.stop,
    node.reason,
    node.status,
  ].filter(Boolean);
}

function* matchesIn(run, query) {
  for (const node of run.nodes) {
    node.texts ??= textsOf(node).flatMap(shownTexts).map(printable);
    const isNamed = query.test(node.at) && !query.test(node.parent?.at ?? "");
    const text = node.texts.find((each) => query.test(each)) ?? (isNamed ? node.at : null);
    // An agent's output and error are in its details, however long its conversation is.
    const isUnread = run.unread.some((unread) => printable(unread.text) === text);
    const tab = hasTurns(node) && text !== node.at && !isUnread ? "Details" : null;
    if (text != null) yield { run, at: node.at, text, title: node.at || "the run", tab };
  }
  for (const [file, source] of run.sources) {
    for (const [index, text] of source.split("\n").entries()) {
      const place = { file, line: index + 1 };
      if (query.test(text)) yield { run, at: "", text, title: `${file}:${place.line}`, place };
    }
  }
}

function setUpSearch() {
  const [input, found, list] = ["search", "found", "hits"].map(byId);
  let [hits, active] = [[], 0];

  function setShown(shown) {
    found.hidden = !shown;
    input.setAttribute("aria-expanded", shown);
  }

  function go(hit) {
    setShown(false);
    select(hit.run, hit.at, { place: hit.place, tab: hit.tab ?? null });
  }

  function paint() {
    const first = active - (active % MAX_HITS);
    const shown = hits.slice(first, first + MAX_HITS);
    fill(
      list,
      shown.map((hit, offset) => {
        const from = Math.max(0, hit.text.search(state.query) - 30);
        const attributes = {
          role: "option",
          id: `hit-${first + offset}`,
          "aria-selected": first + offset === active,
          onclick: () => go(hit),
        };
        return h(
          ".hit",
          attributes,
          h("b", null, hit.run.side && `${hit.run.side.toUpperCase()} · `, hit.title),
          h("span", null, from > 0 && "…", marked(hit.text.slice(from, from + 160))),
        );
      }),
    );
    const range = hits.length > MAX_HITS ? `, ${first + 1} to ${first + shown.length} shown` : "";
    fill(
      byId("hit-count"),
      hits.length ? `Found in ${counted(hits.length, "place")}${range}` : "Not found",
    );
    input.setAttribute("aria-activedescendant", hits.length ? `hit-${active}` : "");
    setShown(Boolean(state.query));
    byId(`hit-${active}`)?.scrollIntoView({ block: "nearest" });
  }

  input.addEventListener("input", () => {
    const text = input.value.trim();
    state.query = text ? queryOf(text) : null;
    hits = text
      ? (state.run ? [state.run] : runs).flatMap((run) => [...matchesIn(run, state.query)])
      : [];
    active = 0;
    paint();
    if (!text) showInspector();
  });
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!hits.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step || found.hidden) active = (active + (step ?? 1) + hits.length) % hits.length;
    step ? paint() : go(hits[active]);
  });
  input.addEventListener("focus", paint);
  input.addEventListener("blur", () => setShown(false));
  found.addEventListener("mousedown", (event) => event.preventDefault());
}
