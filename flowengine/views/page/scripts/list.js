// A list that draws only the rows in sight, and is driven by the arrow keys.

const ROW_HEIGHT = 28;

/** `choose(item, transient)` selects. `onKey(key, item)` is true if it used the key. */
function rowList({ role, label, draw, choose, onKey }) {
  let items = [];
  let current = null;
  const drawn = new Map();
  const sheet = h(".sheet", { role: "presentation" });
  const attributes = { role, tabindex: 0, "aria-label": label };
  const element = h(".rows", { ...attributes, onscroll: paint, onkeydown }, sheet);

  function rowAt(index) {
    const row = draw(items[index]);
    row.id = `row-${index}`;
    row.style.top = px(index * ROW_HEIGHT);
    row.addEventListener("click", () => choose(items[index], false));
    return row;
  }

  /** Rows that stay in sight are kept, and those that come into it are put in order. */
  function paint() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW_HEIGHT) - 5);
    const end = Math.min(items.length, first + Math.ceil(innerHeight / ROW_HEIGHT) + 10);
    for (const [index, row] of drawn) {
      if ((index < first || index >= end) && drawn.delete(index)) row.remove();
    }
    element.removeAttribute("aria-activedescendant");
    for (let index = end - 1; index >= first; index--) {
      if (!drawn.has(index)) {
        drawn.set(index, sheet.insertBefore(rowAt(index), drawn.get(index + 1) ?? null));
      }
      const [row, isCurrent] = [drawn.get(index), items[index] === current];
      if (row.ariaSelected !== String(isCurrent)) row.setAttribute("aria-selected", isCurrent);
      if (isCurrent) element.setAttribute("aria-activedescendant", row.id);
    }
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
      ArrowDown: at + 1,
      j: at + 1,
      ArrowUp: at - 1,
      k: at - 1,
      PageDown: at + page,
      PageUp: at - page,
      Home: 0,
      End: items.length,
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
      drawn.clear();
      fill(sheet);
      sheet.style.height = px(items.length * ROW_HEIGHT);
      paint();
    },
    mark(item) {
      current = item;
      reveal();
    },
  };
}
