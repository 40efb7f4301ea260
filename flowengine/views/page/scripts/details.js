// All else that the trace records about a run, step, turn or call.

function childrenView(node) {
  const isFanOut = node.items != null;
  const children = node.children.toSorted((a, b) => (isFanOut ? severity(a) - severity(b) : 0));
  const { figure, name } = BUDGETS[tightestBudget(node)];
  const row = (child) =>
    link(".child", node.run, child.at, [
      kindIcon(child),
      h("b", null, labelOf(child), " ", h("bdi.faint", null, node.run.itemNames.get(child.at))),
      badge(child.status),
      h("small", null, child.tokens ? `${compact(child.tokens)} · ${dollars(child.cost)}` : ""),
      h(
        ".meter.wait",
        null,
        h("i", { style: { width: percent(child[figure] / (node[figure] || Infinity)) } }),
      ),
    ]);
  return (
    node.children.length > 0 &&
    section(
      node.tokens ? `Inside, with the share of ${name.toLowerCase()}` : "Inside",
      h(".children", null, paged(children, 30, row)),
    )
  );
}

function settingsOf(node) {
  const { run } = node;
  if (node.kind === "run") return [["Started", moment(run.started)], ...run.facts];
  if (node.kind === "turn") return node.facts;
  if (node.kind === "message") return [["From", node.by]];
  if (node.kind === "guard") return [["Written at", node.where]];
  const step = run.steps.get(node.step);
  if (!step) return [];
  const team = step.agents.filter((agent) => agent.name);
  const guards = new Map(step.agents.flatMap((agent) => agent.guards).map((g) => [g.place, g]));
  const named = { agent: "Model", call: "Tool", workflow: "File" }[step.kind];
  return [
    ["Kind", step.kind],
    [named, named && !team.length && step.detail],
    ...team.map(({ name, model, handoffs }) => [
      `Agent ${name}`,
      model + (handoffs.length ? `, may hand off to ${handoffs.join(", ")}` : ""),
    ]),
    ...[...guards.values()].map(({ stage, call, block_when }) => [
      `${capital(stage)} guard`,
      `${call ? `${call}, ` : ""}blocks when ${block_when}`,
    ]),
    ["Tools", step.tools.join(", ")],
    ["When", step.when],
    ["For each", step.for_each],
  ];
}

/** What the steps that it needs gave it: where an error in a template usually comes from. */
function neededView(node) {
  const step = node.kind === "item" ? node.parent : node;
  const needs = node.run.steps.get(node.step)?.needs ?? [];
  const needed = step.parent?.children.filter((sibling) => needs.includes(sibling.name)) ?? [];
  const draw = (other) =>
    section(
      ["From ", addressLink(node.run, other.at)],
      h(
        ".panel",
        null,
        other.output == null ? badge(other.status) : valueView(other.output, "prose"),
      ),
    );
  return paged(needed, 4, draw);
}

function detailsView(node) {
  const { run } = node;
  if (node.kind === "call") return callView(node);
  const limits = Object.entries(limitsOf(node)).map(([key, value]) => [
    key,
    String(value ?? "none"),
  ]);
  const usage = COUNTERS.map(([counter, name]) => [name, number(node.usage?.[counter] ?? 0)]);
  const settings = run.parts[node.parts?.settings];
  const about = settingsOf(node);
  const isCall = node.does === "call" && node.children[0]?.kind === "call";
  return [
    node.error && callout(toneOf(node.status), folded(".text", node.error, message)),
    historyView(node),
    node.kind === "run" &&
      run.inputs &&
      section("Inputs", h(".panel", null, valueView(run.inputs))),
    node.kind === "run" &&
      run.outputType &&
      section("The program's output type", h(".panel", null, valueView(run.outputType))),
    node.kind === "message" && node.said?.map((said) => userView(run, said)),
    node.output != null &&
      !isCall &&
      section(
        node.status === "stopped" ? "Last text" : "Output",
        h(".panel", null, valueView(node.output, "prose")),
      ),
    isCall ? callView(node.children[0]) : childrenView(node),
    neededView(node),
    about.some(([, value]) => value) && section("About", facts(about)),
    node.tokens > 0 && section("Tokens", facts(usage)),
    limits.length > 0 && section("Limits", facts(limits)),
    settings && section("Request settings", h(".panel", null, valueView(settings.value))),
  ];
}
