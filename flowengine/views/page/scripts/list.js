// A list that draws only the rows in sight, and is driven by the arrow keys.

const ROW_HEIGHT = 28;

/** `choose(item, passing)` selects. `onKey(key, item)` is true if it used the key. */
function rowList({ role, label, draw, choose, onKey }) {
  let items = [];
  let current = null;
  const sheet = h(".sheet", { role: "presentation" });
  const attributes = { role, tabindex: 0, "aria-label": label };
  const element = h(".rows", { ...attributes, onscroll: paint, onkeydown }, sheet);

  function paint() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW_HEIGHT) - 10);
    const shown = items.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 20);
    element.removeAttribute("aria-activedescendant");
    fill(sheet, shown.map((item, offset) => {
      const row = draw(item);
      row.id = `row-${first + offset}`;
      row.style.top = px((first + offset) * ROW_HEIGHT);
      row.setAttribute("aria-selected", item === current);
      row.addEventListener("click", () => choose(item, false));
      if (item === current) element.setAttribute("aria-activedescendant", row.id);
      return row;
    }));
  }

  function reveal() {
    const top = items.indexOf(current) * ROW_HEIGHT;
    const [from, height] = [element.scrollTop, element.clientHeight];
    if (top >= 0 && (top < from || top + ROW_HEIGHT > from + height)) {
      element.scrollTop = top - height / 2;
    }
    paint();
  }

  function onkeydown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || !items.length) return;
    const at = items.indexOf(current);
    const page = Math.floor(element.clientHeight / ROW_HEIGHT);
    const next = {
      ArrowDown: at + 1, j: at + 1, ArrowUp: at - 1, k: at - 1,
      PageDown: at + page, PageUp: at - page, Home: 0, End: items.length,
    }[event.key];
    if (next != null) choose(items[clamp(next, 0, items.length - 1)], true);
    else if (event.key === "Enter" && current) {
      choose(current, false);
      focusInspector();
    } else if (!current || !onKey?.(event.key, current)) return;
    event.preventDefault();
    element.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  onWidth(element, reveal);
  return {
    element,
    show(newItems) {
      items = newItems;
      sheet.style.height = px(items.length * ROW_HEIGHT);
      paint();
    },
    mark(item) {
      current = item;
      reveal();
    },
  };
}
