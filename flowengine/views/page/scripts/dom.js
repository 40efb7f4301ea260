// Elements. Every text of a run enters the page as a text node, through `fill`.

const SVG = document.getElementById("logo").namespaceURI;
const STEERING = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Spells out the characters that would be invisible, or would reorder the text around them. */
function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(STEERING, (found) => {
    const code = found.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child) element.append(printable(String(child)));
  }
  return element;
}

function dress(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, printable(String(value)));
  }
  return fill(element, children);
}

/** `h("p.note", {title: "…"}, "text")`. A falsy child is left out. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElement(tag || "div"), classes, attributes, children);
}

function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElementNS(SVG, tag), classes, attributes, children);
}

const byId = (id) => document.getElementById(id);
const px = (number) => `${number}px`;
const percent = (share) => `${100 * share}%`;
const clamp = (number, minimum, maximum) => Math.max(minimum, Math.min(maximum, number));
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function card(title, tools, ...body) {
  const head = h("header", null, h("h2", null, title), h(".tools", null, tools));
  return h("section.card", { "aria-label": title }, head, body);
}

function button(label, onclick, attributes) {
  return h("button.quiet", { type: "button", onclick, ...attributes }, label);
}

function copyButton(label, text) {
  const copy = async () => {
    const copied = await navigator.clipboard?.writeText(text()).then(
      () => true,
      () => false,
    );
    fill(element, icon(copied ? "check" : "cross"));
    setTimeout(() => fill(element, icon("copy")), 1200);
  };
  const element = button(icon("copy"), copy, { "aria-label": label, title: label });
  return element;
}

/** The first `step` items, and a button for the next. */
function paged(items, step, draw, from = 0) {
  const left = items.length - from - step;
  const next = () => {
    const added = paged(items, step, draw, from + step);
    more.replaceWith(...added);
    (added[0].querySelector("a") ?? added[0]).focus();
  };
  const more = left > 0 && h("button.more", { onclick: next }, `Show more (${number(left)} left)`);
  return [...items.slice(from, from + step).map(draw), more].filter(Boolean);
}

/** The event `measure` has it drawn at once, so that what replaces a view is never seen blank. */
function onWidth(element, draw) {
  let width = 0;
  element.dataset.measured = "";
  element.addEventListener("measure", () => (width = element.clientWidth) && draw(width));
  new ResizeObserver(() => {
    if (!element.clientWidth || element.clientWidth === width) return;
    width = element.clientWidth;
    requestAnimationFrame(() => draw(width));
  }).observe(element);
}
