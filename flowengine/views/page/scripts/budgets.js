// Limits, and what counts against them.

const BUDGETS = {
  token_budget: { figure: "tokens", label: compact, name: "Tokens" },
  cost_budget: { figure: "cost", label: roundDollars, name: "Cost" },
};

/** The file's, and the budget that stopped the run, which may be a default or a sub-workflow's. */
function limitsOf(node) {
  const { run } = node;
  const own =
    node.kind === "run" ? run.limits : node.items == null && run.steps.get(node.step)?.limits;
  return { ...own, ...(run.budget?.owner === node.at && { [run.budget.key]: run.budget.limit }) };
}

/** A fork's steps count what they reuse. Its run does not. */
const reusedUnder = (node, figure) => (node.parent && node.inherited?.[figure]) || 0;

const wholeTokens = (node) => node.tokens + (node.inherited?.tokens ?? 0);

/** The `tokens` or `cost` that a node's budget counts. */
function charged(node, figure) {
  return (node[figure] ?? 0) + (node.reserved?.[figure] ?? 0) + reusedUnder(node, figure);
}

/** The budget that stopped the run, or else the one nearer to being spent. */
function tightestBudget(node) {
  if (node.run.root.reason in BUDGETS) return node.run.root.reason;
  const limits = limitsOf(node);
  const share = (key) => (limits[key] ? charged(node, BUDGETS[key].figure) / limits[key] : 0);
  return share("cost_budget") > share("token_budget") ? "cost_budget" : "token_budget";
}
