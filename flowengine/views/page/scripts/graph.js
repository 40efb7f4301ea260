// The workflow's steps, coloured by how they ended.

const BOX = { height: 48, head: 32, padding: 10, most: 200, leastZoom: 0.72 };

/** The nodes of the steps directly inside these, through any items and rounds. */
function stepsInside(nodes) {
  return nodes.flatMap((node) => node.children).flatMap((child) => {
    if (child.kind === "item" || child.kind === "round") return stepsInside([child]);
    return child.kind === "step" ? [child] : [];
  });
}

function worstOf(nodes) {
  const rank = (node) => Object.keys(TONES).indexOf(toneOf(node.status));
  return nodes.reduce((worst, node) => (rank(node) < rank(worst) ? node : worst), nodes[0]);
}

function captionOf(step, nodes) {
  const node = worstOf(nodes);
  if (!node) return "not started";
  const items = sum(nodes.map((each) => each.items ?? 0));
  const rounds = node.children.filter((child) => child.kind === "round").length;
  const times = items ? counted(items, "item") : nodes.length > 1 && `${number(nodes.length)} times`;
  const ending = node.status === "completed" ? duration(node.seconds) : node.status;
  return [times || (rounds && counted(rounds, "round")), ending].filter(Boolean).join(" · ");
}

function boxesOf(run, outline, key, outer) {
  const found = Map.groupBy(stepsInside(outer), (node) => node.step);
  const boxes = (outline.get(key) ?? []).map((step) => {
    const nodes = found.get(step.id) ?? [];
    const box = { step, nodes, caption: captionOf(step, nodes), height: BOX.height };
    const name = 7.4 * step.name.length;
    box.width = clamp(Math.max(name + 62, 6 * box.caption.length + 24), 96, 220);
    const innerKey = step.kind === "workflow" && nodes.length ? step.detail : step.id;
    const inner = boxesOf(run, outline, innerKey, nodes);
    if (!inner.length) return box;
    if (inner.length > BOX.most) return box;
    box.inner = { boxes: inner, ...layOut(inner) };
    const head = name + 6 * box.caption.length + 72;
    box.width = Math.max(box.inner.width + 2 * BOX.padding, Math.min(head, 320));
    box.height = box.inner.height + BOX.head + BOX.padding;
    return box;
  });
  const byName = new Map(boxes.map((box) => [box.step.name, box]));
  for (const box of boxes) box.needs = box.step.needs.map((name) => byName.get(name)).filter(Boolean);
  return boxes;
}

/** How the items of a `for_each` ended, as one strip. */
function itemStrip(nodes) {
  const items = nodes.flatMap((node) => node.children).filter((child) => child.kind === "item");
  const part = ([tone, some]) => h(`i.${tone}`, { style: { flexGrow: some.length } });
  const tones = Map.groupBy(items, (item) => toneOf(item.status));
  return items.length > 0 && h("span.strip", null, [...tones].map(part));
}

function graphView(run) {
  const outline = Map.groupBy(run.outline, (step) => step.parent ?? step.file);
  const boxes = boxesOf(run, outline, run.workflow, [run.root]);
  if (!boxes.length) return null;
  const links = new Map();

  function boxView({ step, nodes, caption, inner, x, y, width, height }) {
    const node = worstOf(nodes);
    const tone = toneOf(node?.status);
    const does = step.max_rounds ? "round" : step.kind;
    const label = [
      icon(step.for_each ? "each" : does), h("b", null, step.name),
      h("small", null, caption), node && h("span.sign", null, icon(tone)),
      !inner && itemStrip(nodes),
    ];
    const place = { file: step.file, line: step.lines[0], last: step.lines[1] };
    const anchor = link("", run, node?.at ?? "", label, node ? {} : { place });
    anchor.setAttribute("aria-label", printable(`${step.name}: ${node?.status ?? "not started"}`));
    anchor.title = printable([step.name, step.detail, step.when].filter(Boolean).join("\n"));
    const style = { left: px(x), top: px(y), width: px(width), height: px(height) };
    const look = `${inner ? "frame" : "leaf"}.${node && node.status !== "skipped" ? "" : "unrun"}`;
    const element = h(`.box.${tone}.${look}`, { style }, anchor, inner && drawing(inner));
    links.set(element, nodes);
    return element;
  }

  function drawing({ boxes, width, height, edges }) {
    const lines = svg("svg.edges", { width, height, "aria-hidden": true },
      svg("path", { d: edges.join("") }));
    const style = { width: px(width), height: px(height) };
    return h(".drawing", { style }, lines, boxes.map(boxView));
  }

  const canvas = h(".canvas");
  if (boxes.length > BOX.most) {
    fill(canvas, h(".tiles", null, boxes.map(boxView)));
  } else {
    const whole = layOut(boxes);
    const picture = drawing({ boxes, ...whole });
    fill(canvas, picture);
    onWidth(canvas, (width) => {
      picture.style.zoom = clamp((width - 34) / whole.width, BOX.leastZoom, 1);
    });
  }
  return {
    element: card("Graph", null, canvas),
    mark(node) {
      const around = new Set(lineage(node));
      for (const [element, nodes] of links) {
        element.classList.toggle("selected", nodes.some((each) => around.has(each)));
      }
    },
  };
}
