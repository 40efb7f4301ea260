// What has been spent against each quota.

const PERIODS = { hour: "this hour", day: "today", month: "this month" };

const quotaKey = (quota) => JSON.stringify([quota.name, quota.per, quota.key]);
const rowsOf = (quota) => (quota.rows.length ? quota.rows : [{ spent: 0, limit: quota.limit }]);
const whoseSpend = ({ by, spent }) => by ?? (spent ? "All runs together" : "Nothing is spent yet");

function spendView(quota, { spent, limit }) {
  const share = Math.min(1, spent / limit);
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "wait";
  const [used, all] =
    quota.key === "cost_budget"
      ? [dollars(spent), roundDollars(limit)]
      : [number(spent), counted(limit, "token")];
  const range = { role: "meter", "aria-label": "Spent", "aria-valuenow": Math.round(100 * share) };
  return [
    h(
      "span.spend",
      { title: "With what calls in flight have reserved" },
      h("b", null, used),
      h("small", null, ` of ${all}`),
    ),
    h(`.meter.${tone}`, range, h("i", { style: { width: percent(share) } })),
  ];
}

/** Above the runs: who has spent the most of each quota. */
function quotaStrip() {
  const strip = h(`.quota-strip.${boot.hasQuotas ? "expected" : ""}`, {
    role: "group",
    "aria-label": "Quotas",
  });
  const tile = (quota) => {
    const [first] = rowsOf(quota);
    return h(
      "a.card",
      { href: "/ui/quotas" },
      h(".clipped.faint", null, h("b", null, quota.name), ` quota, ${PERIODS[quota.per]}`),
      spendView(quota, first),
      h("small.clipped", null, first.by != null && "Highest: ", whoseSpend(first)),
    );
  };
  poll(5, async () => keepInStep(strip, (await get("/ui/api/quotas")).quotas, quotaKey, tile));
  return strip;
}

function quotaCard(quota) {
  const row = (each) =>
    h(
      "li",
      null,
      h("a.clipped", { href: withQuery("/ui", { q: each.by }) }, whoseSpend(each)),
      spendView(quota, each),
    );
  return card(
    quota.name,
    h("span.tag.idle", null, `${quota.key === "cost_budget" ? "Cost" : "Tokens"} per ${quota.per}`),
    h("ul.quota-rows", null, rowsOf(quota).map(row)),
    quota.resets && h("p.foot", null, "Starts afresh ", timeView(quota.resets), "."),
  );
}

function quotaScreen() {
  const cards = h(".quota-cards", null, loadingView());
  const hint = "A workflow's `quotas` cap what its runs spend in an hour, a day or a month.";
  const none = () => h(".card", null, blankView("gauge", "No quota is in use", message(hint)));
  const load = async () => {
    const { quotas } = await get("/ui/api/quotas");
    if (quotas.length) keepInStep(cards, quotas, quotaKey, quotaCard);
    else redraw(cards, "none", none);
  };
  poll(5, load, whileLoading(cards));
  const note = "Spending across runs, with what calls in flight have reserved.";
  return h(".screen.slim", null, heading("Quotas", note), cards);
}
