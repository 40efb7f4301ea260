// Everything that waits for a person, and what was decided lately.

const WAITS_AT_ONCE = 100;

const waitUrl = ({ run, at, seq }, view) => withQuery("/ui/inbox", { view, run, at, seq });
const waitKey = ({ run, seq }) => `${run} ${seq}`;

function inboxScreen() {
  const view = queryValue("view") === "decided" ? "decided" : null;
  const isNarrow = () => matchMedia("(max-width: 899px)").matches;
  let [limit, items, chosen, pane] = [WAITS_AT_ONCE, [], null, null];

  function itemView(item) {
    const { label, icon: iconName, tone } = WAIT_KINDS[item.kind];
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      open(item);
    };
    const tag = item.decision
      ? h(`span.tag.${VERDICTS[item.decision.verdict].tone}`, null, decisionWords(item.decision))
      : h(`span.tag.${tone}`, null, label);
    return h(
      "li",
      null,
      h(
        "a",
        { href: waitUrl(item, view), onclick },
        h(`span.kind.${tone}`, null, icon(iconName)),
        h("b.clipped", null, item.tool ?? item.question),
        h("small", null, timeView(item.decision?.time ?? item.since)),
        item.brief && h(".clipped.mono.faint", null, item.brief),
        h(
          ".item-foot",
          null,
          tag,
          h("small.clipped", null, item.workflow, item.about && ` · ${item.about}`),
        ),
      ),
    );
  }

  function open(item) {
    history.pushState(null, "", waitUrl(item, view));
    followUrl();
    reading.focus();
  }

  function followUrl() {
    const [run, at, seq] = ["run", "at", "seq"].map(queryValue);
    choose(run ? { run, at, seq } : null);
  }

  function choose(item) {
    chosen = item;
    pane?.close();
    // A link may name only the run.
    const onFound = (wait) => {
      if (chosen !== item) return;
      history.replaceState(null, "", waitUrl(wait, view));
      chosen = wait;
      mark();
    };
    pane = item && waitPane(item, onFound);
    element.classList.toggle("reading", Boolean(item));
    fill(detail, pane?.element);
    reading.scrollTop = 0;
    mark();
  }

  function mark() {
    const isChosen = (item) => chosen && waitKey(item) === waitKey(chosen);
    items.forEach(
      (item, index) => (list.children[index].firstChild.ariaCurrent = isChosen(item) || null),
    );
    // Never by itself: the second half of a double click must not land on another call.
    const next = !view && chosen?.seq && !items.some(isChosen) && items[0];
    redraw(onward, next, () => action("", ["Next that waits", icon("chevron")], () => open(next)));
  }

  function nothingView() {
    return view
      ? blankView(
          "check",
          "No decisions yet",
          "What people decide is listed here, with their names.",
        )
      : blankView("inbox", "Nothing waits", "Approvals, questions and calls in doubt appear here.");
  }

  async function load() {
    const found = await get("/ui/api/inbox", { view, limit });
    items = found.items;
    showWaiting(found.total);
    keepInStep(list, items, waitKey, itemView);
    const left = view ? 0 : found.total - items.length;
    const showMore = () => ((limit += WAITS_AT_ONCE), refresh());
    if (!items.length) redraw(below, "none", nothingView);
    else
      redraw(below, left, () =>
        h(
          ".list-foot",
          null,
          `${number(left)} more`,
          limit < 1000 && action("", "Show more", showMore),
        ),
      );
    if (!chosen && items.length && !isNarrow()) {
      history.replaceState(null, "", waitUrl(items[0], view));
      followUrl();
    }
    element.classList.toggle("vacant", !items.length && !chosen);
    mark();
  }

  const tab = (name, value) =>
    h(
      "a.chip",
      {
        href: withQuery("/ui/inbox", { view: value }),
        "aria-current": value === view ? "page" : null,
      },
      name,
    );
  const list = arrowKeys(h("ul", { "aria-label": view ? "Decided" : "Waiting" }), "a");
  const [below, detail, onward] = [h("", null, loadingView()), h(""), h(".tools")];
  const back = h("a.way-back", { href: withQuery("/ui/inbox", { view }) }, icon("back"), "Inbox");
  const reading = h(".reader", { tabindex: -1 }, h(".reader-head", null, back, onward), detail);
  const head = heading("Inbox", null, tab("Waiting", null), tab("Decided", "decided"));
  const element = h(".inbox", null, h(".queue", null, head, list, below), reading);
  const refresh = poll(2, load, whileLoading(below));
  addEventListener("decided", refresh);
  addEventListener("popstate", followUrl);
  followUrl();
  return element;
}
