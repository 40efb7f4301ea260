// Steps, turns and calls on one time axis, so that what ran in parallel overlaps.

const OPEN_AT_FIRST = 24;
const MOST_SEGMENTS = 60;

function hintOf(node) {
  if (node.kind === "call") return plainText(node.arguments);
  if (node.kind === "turn") return node.content?.find((block) => !block.label)?.value ?? "";
  if (node.kind === "message") return node.output ?? "";
  return node.children.find((child) => child.said)?.said[0].text ?? "";
}

function waterfallView(run) {
  const length = run.root.end || 1;
  const isSmall = run.nodes.length <= OPEN_AT_FIRST;
  const open = new Set(run.nodes.filter((node) => isSmall || (!hasTurns(node) && node.kind !== "item")));
  const span = (start, end) => ({ left: percent(start / length), width: percent((end - start) / length) });
  const marks = ticks(length, 4);
  const gridLines = () => [
    marks.slice(1).map((time) => h("i.grid", { style: { left: percent(time / length) } })),
    run.pauses.slice(0, MOST_SEGMENTS).map(({ at }) => h("i.pause", { style: { left: percent(at / length) } })),
  ];

  function bars(node) {
    const isWork = node.kind === "turn" || node.kind === "call";
    const own = (node.spans ?? [[node.start, node.end, node.status]]).slice(-MOST_SEGMENTS);
    return own.map(([start, end, status]) =>
      h(`i.bar.${toneOf(status)}.${isWork ? `is-${node.kind}` : "is-step"}`, { style: span(start, end) }));
  }

  /** A closed row shows the turns and calls that it hides. */
  function hiddenWork(node) {
    const work = node.children.filter((child) => child.kind === "turn" || child.kind === "call");
    if (open.has(node) || work.length > MOST_SEGMENTS) return [];
    return work.flatMap((child) => [child, ...child.children.slice(0, 4)])
      .filter((each) => each.kind === "turn" || each.kind === "call").map(bars);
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
      role: "treeitem", "data-at": node.at, title: node.at, "aria-level": node.depth + 1,
      "aria-expanded": hasChildren ? open.has(node) : null,
    };
    return h(".row", attributes,
      h(".name", { style: { paddingLeft: px(4 + 12 * Math.min(node.depth, 10)) } },
        h("span.twist", hasChildren ? { onclick } : null, hasChildren && icon("chevron")),
        kindIcon(node),
        h("b", null, labelOf(node)),
        tone !== "good" && h(`span.tag.${tone}`, null, node.status),
        node.reused && h("span.tag.idle", null, "reused"),
        node.findings.length > 0 && h("span.flag", { title: node.findings[0].title }, icon("finding")),
        h("small", null, hintOf(node).slice(0, 120))),
      h(".figure.wide", null, node.tokens && compact(node.tokens)),
      h(".figure.wide", null, node.tokens && node.cost != null && dollars(node.cost)),
      h(".figure", null, node.status !== "skipped" && duration(node.seconds)),
      h(`.track.${inside.length ? "closed" : ""}`, null, gridLines(), bars(node), inside));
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

  const choose = (node, passing) => select(run, node.at, { passing });

  function onKey(key, node) {
    const isOpen = open.has(node) && node.children.length > 0;
    if (key === "ArrowRight") isOpen ? choose(node.children[0], true) : setOpen(node, true);
    else if (key === "ArrowLeft") isOpen ? setOpen(node, false) : choose(node.parent ?? node, true);
    else return false;
    return true;
  }

  const list = rowList({ role: "tree", label: "Steps, turns and calls", draw, choose, onKey });
  const axis = marks.filter((time) => time < 0.9 * length).map((time) =>
    h("span", { style: { left: percent(time / length) } }, time ? duration(time) : "0"));
  const head = h(".row.heading", { "aria-hidden": true },
    h(".name", null, "Name"), h(".figure.wide", null, "Tokens"), h(".figure.wide", null, "Cost"),
    h(".figure", null, "Time"), h(".track", null, axis));
  const paused = sum(run.pauses.map((pause) => pause.seconds));
  const note = run.pauses.length > 0 && h("p.foot", null,
    `A dashed line is a resume. The ${duration(paused)} in which no process ran it are left out.`);
  const tools = [
    h("span.legend", null, h("span.is-turn", null, "Model"), h("span.is-call", null, "Tool")),
    button("Expand all", () => setAll(true)), button("Collapse", () => setAll(false)),
  ];
  return {
    element: card("Waterfall", tools, h(".waterfall", null, head, list.element), note),
    mark(node) {
      for (const outer of lineage(node.parent)) open.add(outer);
      list.show(visible());
      list.mark(node);
    },
  };
}
