// Texts, JSON values and content blocks. JSON arrives as text, so no digit of a long id is lost.

const FOLD = { characters: 1200, lines: 14, coloured: 200_000, marks: 500 };
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(?::)?|[{[][}\]]?|[}\],]|[^"{}[\],]+/g;

/** The text, with what is searched for marked. */
function marked(text) {
  if (!state.query) return text;
  return text.split(state.query).reduce((parts, piece, index) => {
    if (index > 2 * FOLD.marks) parts[parts.length - 1] += piece;
    else parts.push(index % 2 ? h("mark", null, piece) : piece);
    return parts;
  }, []);
}

/** An engine's message, in which `this` is a name. */
function message(text) {
  const parts = text.split(/`([^`\n]+)`/).map(marked);
  return parts.map((part, index) => (index % 2 ? h("code", null, part) : part));
}

function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(clamp(depth, 0, 40))}`;
  return json.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") depth += 1;
    else if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token.endsWith('":') ? `${token} ` : token;
  });
}

function coloured(json) {
  if (json.length > FOLD.coloured) return marked(json);
  return (json.match(JSON_TOKEN) ?? []).map((token) => {
    if (/^[\s{}[\],]+$/.test(token)) return token;
    const kind = token.endsWith('":') ? "key" : token.startsWith('"') ? "string" : "literal";
    return h(`span.${kind}`, null, marked(token));
  });
}

function folded(selector, text, draw) {
  const head = text.slice(0, FOLD.characters).split("\n", FOLD.lines).join("\n");
  const holdsMatch = state.query?.test(text) && !state.query.test(head);
  if (text.length < head.length + 80 || holdsMatch) return h(selector, null, draw(text));
  const body = h(selector, null, draw(head), "…");
  const all = `Show all ${counted(text.length, "character")}`;
  const toggle = () => {
    const opens = more.textContent === all;
    fill(body, opens ? draw(text) : [draw(head), "…"]).classList.toggle("unfolded", opens);
    fill(more, opens ? "Show less" : all);
  };
  const more = h("button.more", { onclick: toggle }, all);
  return h("", null, body, more);
}

/** `value` is a text, `{json}`, or `{fields}` for an object. */
function valueView(value, face = "mono") {
  if (value === "") return h(".faint", null, "(empty)");
  if (typeof value === "string") return folded(`.text.${face}`, value, marked);
  if (value.json) return folded(".text.mono", indented(value.json), coloured);
  const field = ([name, inner]) =>
    h("", null, h("dt", null, marked(name)), h("dd", null, valueView(inner)));
  return h("dl.fields", null, paged(value.fields, 40, field));
}

function plainText(value) {
  if (value == null || typeof value === "string") return value ?? "";
  if (value.json) return value.json;
  return value.fields.map(([name, inner]) => `${name}: ${plainText(inner)}`).join(", ");
}

function disclosure(title, draw) {
  const open = () => element.children.length === 1 && element.append(h("", null, draw()));
  const element = h("details", { ontoggle: open }, h("summary", null, icon("chevron"), title));
  return element;
}

function blockView(block) {
  if (block.image) return h("img", { src: block.image, alt: "An image in the conversation" });
  if (block.value == null) return h(".faint", null, block.label);
  if (!block.label) return valueView(block.value, "prose");
  const element = disclosure(block.label, () => valueView(block.value, "prose"));
  element.open = Boolean(state.query?.test(plainText(block.value)));
  return element;
}

function section(title, ...body) {
  return h("section.part", null, h("h3", null, title), body);
}

/** A table of the pairs whose value is there. */
function facts(pairs) {
  const row = ([name, value]) => h("", null, h("dt", null, name), h("dd", null, value));
  return h("dl.facts", null, pairs.filter(([, value]) => value).map(row));
}

function callout(tone, ...body) {
  return h(`.callout.${tone}`, null, icon(tone), h("", null, body));
}
