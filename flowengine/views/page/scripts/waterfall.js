// Steps, turns and calls on one time axis, so that what ran in parallel overlaps.

const OPEN_AT_FIRST = 24;
const MAX_SEGMENTS = 60;

function hintOf(node) {
  if (node.handedTo) return `hands off to ${node.handedTo}`;
  if (node.kind === "call") return plainText(node.arguments);
  if (node.kind === "turn") return node.content?.find((block) => !block.label)?.value ?? "";
  if (node.kind === "message") return node.said?.[0].text ?? "";
  if (node.kind === "guard") return node.where ?? "";
  if (node.run.itemNames.has(node.at)) return "";
  return node.children.find((child) => child.said)?.said[0].text ?? "";
}

/** A guard that passed, and a message or a turn that holds nothing else. */
function isQuiet(node) {
  if (node.kind === "guard") return node.status === "completed";
  return isSpoken(node) && node.children.length > 0 && node.children.every(isQuiet);
}

function waterfallView(run) {
  let [from, length, selected] = [0, 1, run.root];
  const agents = run.nodes.filter((node) => hasTurns(node) && !isInGuard(node));
  const isSmall = run.nodes.length <= OPEN_AT_FIRST || agents.length === 1;
  // A run that is followed live is drawn again, with its rows and its zoom as they were.
  const before = run.waterfall?.();
  const opensAtFirst = (node) =>
    !isQuiet(node) && (isSmall || (!hasTurns(node) && node.kind !== "item"));
  const open = new Set(run.nodes.filter((node) => before?.open.get(node.at) ?? opensAtFirst(node)));
  const parents = run.nodes.filter((node) => node.children.length);
  let zoomed = nearest(run, before?.zoomed ?? "");
  run.waterfall = () => ({
    open: new Map(parents.map((node) => [node.at, open.has(node)])),
    zoomed: zoomed.at,
  });
  // A narrow window has room for one of tokens and cost.
  const keepsCost = run.root.cost > 0 && run.root.reason !== "token_budget";
  const [tokensCell, costCell] = keepsCost
    ? [".figure.wide", ".figure"]
    : [".figure", ".figure.wide"];
  const left = (time) => percent((time - from) / length);
  const span = (start, end) => ({ left: left(start), width: percent((end - start) / length) });
  const gridLines = () => [
    ticks(length, 5)
      .slice(1)
      .map((time) => h("i.grid", { style: { left: left(from + time) } })),
    run.pauses.slice(0, MAX_SEGMENTS).map(({ at }) => h("i.pause", { style: { left: left(at) } })),
  ];

  function bars(node) {
    const isWork = node.kind === "turn" || node.kind === "call";
    const own = (node.spans ?? [[node.start, node.end, node.status]]).slice(-MAX_SEGMENTS);
    return own.map(([start, end, status]) =>
      h(`i.bar.${toneOf(status)}.${isWork ? `is-${node.kind}` : "is-step"}`, {
        style: span(start, end),
      }),
    );
  }

  /** A closed row shows the turns and calls that it hides. */
  function hiddenWork(node) {
    const work = node.children.filter((child) => child.kind === "turn" || child.kind === "call");
    if (open.has(node) || work.length > MAX_SEGMENTS) return [];
    return work
      .flatMap((child) => [child, ...child.children.slice(0, 4)])
      .filter((each) => each.kind === "turn" || each.kind === "call")
      .map(bars);
  }

  function draw(node) {
    const tone = toneOf(node.status);
    const hasChildren = node.children.length > 0;
    const onclick = (event) => {
      event.stopPropagation();
      setOpen(node, !open.has(node));
    };
    const inside = hiddenWork(node);
    const attributes = {
      role: "treeitem",
      "data-at": node.at,
      title: node.at,
      "aria-level": node.depth + 1,
      "aria-expanded": hasChildren ? open.has(node) : null,
    };
    return h(
      ".row",
      attributes,
      h(
        ".name",
        { style: { paddingLeft: px(4 + 12 * Math.min(node.depth, 10)) } },
        h("span.twist", hasChildren ? { onclick } : null, hasChildren && icon("chevron")),
        kindIcon(node),
        h("b", null, labelOf(node)),
        tone !== "good" &&
          h(
            `span.tag.status.${tone}`,
            { title: node.status },
            icon(tone),
            h("span", null, node.status),
          ),
        node.agent && h("span.tag.agent", null, node.agent),
        node.fallback && h("span.tag.warn", { title: node.model }, "fallback"),
        node.reused && h("span.tag.idle", null, "reused"),
        node.rerun && h("span.tag.warn", null, "run again"),
        node.findings.length > 0 &&
          h("span.flag", { title: node.findings[0].title }, icon("finding")),
        run.itemNames.has(node.at) && h("bdi.item-names", null, run.itemNames.get(node.at)),
        h("small", null, hintOf(node).slice(0, 120)),
      ),
      h(tokensCell, null, node.tokens && compact(node.tokens)),
      h(costCell, null, node.tokens && node.cost != null && dollars(node.cost)),
      h(".figure.time", null, node.status !== "skipped" && duration(node.seconds)),
      h(`.track.${inside.length ? "closed" : ""}`, null, gridLines(), bars(node), inside),
    );
  }

  function visible(node = run.root, rows = []) {
    rows.push(node);
    if (open.has(node)) for (const child of node.children) visible(child, rows);
    return rows;
  }

  function setOpen(node, opens) {
    open[opens ? "add" : "delete"](node);
    list.show(visible());
  }

  function setAll(opens) {
    open.clear();
    for (const node of opens ? run.nodes : [run.root]) open.add(node);
    list.show(visible());
  }

  /** Fits the time axis to a node. */
  function zoomTo(node) {
    zoomed = node;
    [from, length] = [node.start, Math.max(node.end - node.start, 0.005)];
    const label = (time) =>
      time ? `${from ? "+" : ""}${duration(time)}` : from ? duration(from) : "0";
    fill(
      axis,
      ticks(length, 5)
        .filter((time) => time < 0.88 * length)
        .map((time) => h("span", { style: { left: left(from + time) } }, label(time))),
    );
    zoom.setAttribute("aria-pressed", node !== run.root);
    list.show(visible());
  }

  const toggleZoom = () =>
    zoomTo(zoom.getAttribute("aria-pressed") === "true" ? run.root : selected);
  const choose = (node, transient) => select(run, node.at, { transient });

  function onKey(key, node) {
    const isOpen = open.has(node) && node.children.length > 0;
    if (key === "ArrowRight") isOpen ? choose(node.children[0], true) : setOpen(node, true);
    else if (key === "ArrowLeft") isOpen ? setOpen(node, false) : choose(node.parent ?? node, true);
    else if (key === "z") toggleZoom();
    else return false;
    return true;
  }

  const list = rowList({ role: "tree", label: "Steps, turns and calls", draw, choose, onKey });
  const axis = h(".track");
  const zoom = button("Zoom", toggleZoom, { title: "Fit the time axis to the selected row (z)" });
  const head = h(
    ".row.heading",
    { "aria-hidden": true },
    h(".name", null, "Name"),
    h(tokensCell, null, "Tokens"),
    h(costCell, null, "Cost"),
    h(".figure.time", null, "Time"),
    axis,
  );
  const paused = sum(run.pauses.map((pause) => pause.seconds));
  const note =
    run.pauses.length > 0 &&
    h(
      "p.foot",
      null,
      `A dashed line is a resume. The time between processes, ${duration(paused)}, is left out.`,
    );
  const tools = [
    h("span.legend", null, h("span.is-turn", null, "Model"), h("span.is-call", null, "Tool")),
    zoom,
    button("Expand all", () => setAll(true)),
    button("Collapse", () => setAll(false)),
  ];
  zoomTo(zoomed);
  return {
    element: card("Waterfall", tools, h(".waterfall", null, head, list.element), note),
    mark(node) {
      selected = node;
      const closed = lineage(node.parent).filter((outer) => !open.has(outer));
      for (const outer of closed) open.add(outer);
      if (closed.length) list.show(visible());
      list.mark(node);
    },
  };
}
