// The workflow's steps, coloured by how they ended.

const BOX = { height: 48, head: 32, padding: 10, maximum: 200, maxTools: 12, minZoom: 0.72 };

function ruler(font) {
  const pen = document.createElement("canvas").getContext("2d");
  pen.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return (text) => Math.ceil(1.06 * pen.measureText(text).width);
}

const [nameWidth, captionWidth] = [ruler("600 13px"), ruler("11px")];

/** The nodes of the steps directly inside these, through any items and rounds. */
function stepsInside(nodes) {
  return nodes
    .flatMap((node) => node.children)
    .flatMap((child) => {
      if (child.kind === "item" || child.kind === "round") return stepsInside([child]);
      return child.kind === "step" ? [child] : [];
    });
}

function worstOf(nodes) {
  return nodes.reduce((worst, node) => (severity(node) < severity(worst) ? node : worst), nodes[0]);
}

/** How many did not complete, such as "2 failed, 1 waiting". */
function endingsOf(nodes) {
  const others = nodes.filter((node) => node.status !== "completed");
  others.sort((a, b) => severity(a) - severity(b));
  return [...Map.groupBy(others, (node) => node.status)]
    .map(([status, some]) => `${number(some.length)} ${status}`)
    .join(", ");
}

const itemsOf = (nodes) =>
  nodes.flatMap((node) => node.children).filter((child) => child.kind === "item");

function captionOf(nodes) {
  const node = worstOf(nodes);
  if (!node) return "not started";
  const items = sum(nodes.map((each) => each.items ?? 0));
  const rounds = node.children.filter((child) => child.kind === "round").length;
  const times = items
    ? counted(items, "item")
    : nodes.length > 1 && `${number(nodes.length)} times`;
  const ending =
    endingsOf(itemsOf(nodes)) ||
    (nodes.length > 1 && endingsOf(nodes)) ||
    (node.status === "completed" ? duration(sum(nodes.map((each) => each.seconds))) : node.status);
  return [times || (rounds && counted(rounds, "round")), ending].filter(Boolean).join(" · ");
}

function leafBox(step, nodes, caption) {
  const width = clamp(Math.max(nameWidth(step.name) + 62, captionWidth(caption) + 22), 96, 220);
  return { step, nodes, caption, width, height: BOX.height };
}

/** A workflow of one agent would be one box, so the tools that it called are drawn too. */
function toolBoxes(agent, calls) {
  const byTool = Map.groupBy(calls, (call) => call.tool);
  return [...byTool].slice(0, BOX.maxTools).map(([name, nodes]) => {
    const caption = [counted(nodes.length, "call"), endingsOf(nodes)].filter(Boolean).join(" · ");
    return { ...leafBox({ name, kind: "call" }, nodes, caption), needs: [agent] };
  });
}

function agentBoxes(step, agent) {
  const turns = Map.groupBy(childrenOf(agent, "turn"), (turn) => turn.agent);
  const team = step.step.agents.filter(({ name }) => name);
  return team.slice(0, BOX.maxTools).map(({ name }) => {
    const nodes = turns.get(name) ?? [];
    const caption = nodes.length ? [counted(nodes.length, "turn"), endingsOf(nodes)] : ["no turn"];
    const shown = { ...step.step, name, for_each: null, detail: null };
    return { ...leafBox(shown, nodes, caption.filter(Boolean).join(" · ")), needs: [step] };
  });
}

function guardBoxes(step, agent) {
  const guards = agent.children.flatMap((child) => childrenOf(child, "guard"));
  return [...Map.groupBy(guards, (guard) => guard.parent.kind)].map(([kind, nodes]) => {
    const name = kind === "message" ? "input guards" : "output guards";
    const caption = [counted(nodes.length, "check"), endingsOf(nodes)].filter(Boolean).join(" · ");
    return { ...leafBox({ name, kind: "guard" }, nodes, caption), needs: [step] };
  });
}

/** A single agent's guards, the agents that it may become, and the tools that each called. */
function partsOfAgent(step, run) {
  const isOwn = (node) => node.tool && stepOf(node) === step.step && !isInGuard(node);
  const calls = run.nodes.filter((node) => isOwn(node) && !node.handedTo);
  const all = { children: [...step.nodes, ...itemsOf(step.nodes)].flatMap((n) => n.children) };
  const [team, tools] = [agentBoxes(step, all), toolBoxes(step, calls)];
  for (const tool of tools) {
    const callers = team.filter((box) => tool.nodes.some((n) => n.parent.agent === box.step.name));
    if (callers.length) tool.needs = callers;
  }
  return [...guardBoxes(step, all), ...team, ...tools];
}

function boxesOf(run, outline, key, outer) {
  const found = Map.groupBy(stepsInside(outer), (node) => node.step);
  const boxes = (outline.get(key) ?? []).map((step) => {
    const nodes = found.get(step.id) ?? [];
    const box = leafBox(step, nodes, captionOf(nodes));
    const innerKey = step.kind === "workflow" && nodes.length ? step.detail : step.id;
    const inner = boxesOf(run, outline, innerKey, nodes);
    if (!inner.length || inner.length > BOX.maximum) return box;
    box.inner = { boxes: inner, ...layOut(inner) };
    const head = nameWidth(step.name) + captionWidth(box.caption) + 72;
    box.width = Math.max(box.inner.width + 2 * BOX.padding, Math.min(head, 320));
    box.height = box.inner.height + BOX.head + BOX.padding;
    return box;
  });
  const byName = new Map(boxes.map((box) => [box.step.name, box]));
  for (const box of boxes)
    box.needs = box.step.needs.map((name) => byName.get(name)).filter(Boolean);
  return boxes;
}

/** How the items of a `for_each` ended, as one strip. */
function itemStrip(nodes) {
  const items = itemsOf(nodes);
  const part = ([tone, some]) => h(`i.${tone}`, { style: { flexGrow: some.length } });
  const tones = Map.groupBy(items, (item) => toneOf(item.status));
  return items.length > 0 && h("span.strip", null, [...tones].map(part));
}

function graphView(run) {
  const outline = Map.groupBy(run.outline, (step) => step.parent ?? step.file);
  const boxes = boxesOf(run, outline, run.workflow, [run.root]);
  if (!boxes.length) return null;
  if (boxes.length === 1 && boxes[0].step.kind === "agent") {
    boxes.push(...partsOfAgent(boxes[0], run));
  }
  const links = new Map();

  function boxView({ step, nodes, caption, inner, x, y, width, height }) {
    const node = worstOf(nodes);
    const tone = toneOf(node?.status);
    const does = step.max_rounds ? "round" : step.kind;
    const label = [
      icon(step.for_each ? "each" : does),
      h("b", null, step.name),
      h("small", null, caption),
      node && h("span.sign", null, icon(tone)),
      !inner && itemStrip(nodes),
    ];
    const place = node ? null : { file: step.file, line: step.lines[0], last: step.lines[1] };
    const anchor = link("", run, node?.at ?? "", label, { place });
    const ending = nodes.length > 1 ? caption : (node?.status ?? "not started");
    anchor.setAttribute("aria-label", printable(`${step.name}: ${ending}`));
    anchor.title = printable(
      [step.name, caption, step.detail, step.when].filter(Boolean).join("\n"),
    );
    const style = { left: px(x), top: px(y), width: px(width), height: px(height) };
    const look = `${inner ? "frame" : "leaf"}.${node && node.status !== "skipped" ? "" : "unrun"}`;
    const element = h(`.box.${tone}.${look}`, { style }, anchor, inner && drawing(inner));
    links.set(element, nodes);
    return element;
  }

  function drawing({ boxes, width, height, edges }) {
    const lines = svg(
      "svg.edges",
      { width, height, "aria-hidden": true },
      svg("path", { d: edges.join("") }),
    );
    const style = { width: px(width), height: px(height) };
    return h(".drawing", { style }, lines, boxes.map(boxView));
  }

  /** Scrolls the graph, and not the page, to what is selected. */
  function reveal() {
    const inner = [...canvas.querySelectorAll(".selected")].at(-1)?.getBoundingClientRect();
    if (!inner) return;
    const outer = canvas.getBoundingClientRect();
    if (inner.left < outer.left || inner.right > outer.right)
      canvas.scrollLeft += inner.left - outer.left - 40;
    if (inner.top < outer.top || inner.bottom > outer.bottom)
      canvas.scrollTop += inner.top - outer.top - 40;
  }

  const canvas = h(".canvas");
  if (boxes.length > BOX.maximum) {
    boxes.sort((a, b) => severity(worstOf(a.nodes)) - severity(worstOf(b.nodes)));
    fill(canvas, h(".tiles", null, paged(boxes, BOX.maximum, boxView)));
  } else {
    const whole = layOut(boxes);
    const picture = drawing({ boxes, ...whole });
    fill(canvas, picture);
    onWidth(canvas, (width) => {
      picture.style.zoom = clamp((width - 34) / whole.width, BOX.minZoom, 1);
      reveal();
    });
  }
  return {
    element: card("Graph", null, canvas),
    mark(node) {
      const around = new Set(lineage(node));
      for (const [element, nodes] of links) {
        element.classList.toggle(
          "selected",
          nodes.some((each) => around.has(each)),
        );
      }
      reveal();
    },
  };
}
