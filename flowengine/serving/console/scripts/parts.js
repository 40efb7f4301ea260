// The parts that the console's screens share.

function action(selector, label, onclick, attributes) {
  return h(`button.action${selector}`, { type: "button", onclick, ...attributes }, label);
}

const actionLink = (selector, href, ...label) => h(`a.action${selector}`, { href }, label);

function heading(title, note, ...tools) {
  document.title = `${title} · flowengine`;
  const words = h("", null, h("h1", null, title), note && h("p.faint", null, note));
  return h("header.screen-head", null, words, h(".tools", null, tools));
}

function blankView(iconName, title, text, ...more) {
  const words = [h("h2", null, title), h("p.faint.text", null, text)];
  return h(".blank", null, h("span.blank-mark", null, icon(iconName)), words, more);
}

function loadingView() {
  const bones = [0, 1, 2, 3].map(() => h("i"));
  return h(".skeleton", { role: "status", "aria-label": "Loading" }, bones);
}

function refusalView({ code, message: text }) {
  const titles = { not_found: "Not found", forbidden: "Your token does not allow this" };
  const way =
    code in titles
      ? location.pathname !== "/ui" && actionLink("", "/ui", "Back to the console")
      : action("", "Try again", () => location.reload());
  const title = titles[code] ?? "This could not be loaded";
  return blankView(code === "forbidden" ? "lock" : "finding", title, message(text), way);
}

/** For `poll`: a refusal replaces the placeholder, but never what a person is reading. */
function whileLoading(element) {
  return (refusal) => element.querySelector(".skeleton")?.replaceWith(refusalView(refusal));
}

/**
 * Makes `parent` hold one element for each item. Those of unchanged items stay as they are, and
 * with them the focus, a selection of text and whatever was unfolded.
 */
function keepInStep(parent, items, keyOf, draw) {
  const before = new Map([...parent.children].map((child) => [child.drawn?.key, child]));
  const elements = items.map((item) => {
    const drawn = { key: keyOf(item), json: JSON.stringify(item) };
    const old = before.get(drawn.key);
    return old?.drawn.json === drawn.json ? old : Object.assign(draw(item), { drawn });
  });
  const focused = [...parent.children].find((child) => child.contains(document.activeElement));
  const controls = (element) => (element ? [element, ...element.querySelectorAll("*")] : []);
  const [tag, kept] = [document.activeElement?.tagName, new Set(elements)];
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  elements.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
  if (focused && !parent.contains(document.activeElement)) {
    const heir = elements.find((element) => element.drawn.key === focused.drawn?.key);
    controls(heir)
      .find((each) => each.tagName === tag)
      ?.focus({ preventScroll: true });
  }
}

/** Draws again only if `value` has changed. */
const redraw = (parent, value, draw) => keepInStep(parent, value ? [value] : [], () => "", draw);

/** Lets the arrow keys, `j` and `k` move the focus among a list's links. */
function arrowKeys(list, selector) {
  list.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    const links = [...list.querySelectorAll(selector)];
    const at = links.findIndex((each) => each.closest("tr, li").contains(event.target));
    links[at + step]?.focus();
    event.preventDefault();
  });
  return list;
}

const isTyping = (event) => event.target.matches("textarea, select, input:not([type=checkbox])");
const queryValue = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** Asks in a dialog, and then cancels the run. */
function cancelButton(run, onDone) {
  function ask() {
    const problem = h("", { role: "alert" });
    const cancel = () =>
      post(`/runs/${run}/cancel`).then(
        () => dialog.close(),
        (refusal) => fill(problem, callout("bad", message(refusal.message))),
      );
    const dialog = h(
      "dialog.prompt",
      { "aria-label": "Cancel this run?", onclose: () => (dialog.remove(), onDone()) },
      h("h2", null, "Cancel this run?"),
      h("p.faint", null, "It ends where it is. What its tools have done is not undone."),
      problem,
      h(
        ".actions",
        null,
        action("", "Keep it", () => dialog.close()),
        action(".danger", "Cancel the run", cancel),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  }
  return action("", "Cancel run", ask);
}
