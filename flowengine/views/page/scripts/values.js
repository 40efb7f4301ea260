// Texts, JSON values and content blocks. JSON arrives as text, so no digit of a long id is lost.

const FOLD = { characters: 1200, lines: 14, lastLines: 3, lastWidth: 300, coloured: 200_000 };
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(?::)?|[{[][}\]]?|[}\],]|[^"{}[\],]+/g;

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/g;
const FROM_RIGHT_TO_LEFT = new RegExp(`(${RIGHT_TO_LEFT.source}.*)`);

/** `[tag, text]` pairs. A right-to-left sentence after a label, as in an error, is set apart. */
function byDirection(text) {
  const count = (piece, letters) => piece.match(letters)?.length ?? 0;
  return text.split(FROM_RIGHT_TO_LEFT).map((piece, index) => {
    const isSentence = index % 2 && count(piece, RIGHT_TO_LEFT) > count(piece, /[a-z]/g);
    return [isSentence && "bdi", piece];
  });
}

function tagged(pieces) {
  const parts = markedPieces(pieces.map(([, piece]) => piece));
  return pieces.map(([tag], index) => (tag ? h(tag, null, parts[index]) : parts[index]));
}

/** An engine's message, in which `this` is a name. */
function message(text) {
  const parts = text.split(/`([^`\n]+)`/);
  return tagged(parts.flatMap((part, index) => (index % 2 ? [["code", part]] : byDirection(part))));
}

const clipped = (line) =>
  line.length > FOLD.lastWidth ? `${line.slice(0, FOLD.lastWidth)}…` : line;

/** An error's first line and its last, where a traceback has its cause. */
function gist(text) {
  const lines = text.trim().split("\n");
  return (
    lines.length > 2 ? [`${clipped(lines[0])} …`, clipped(lines.at(-1))] : lines.map(clipped)
  ).join("\n");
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
  const tokens = json.match(JSON_TOKEN) ?? [];
  return markedPieces(tokens).map((parts, index) => {
    const token = tokens[index];
    if (/^[\s{}[\],]+$/.test(token)) return parts;
    const kind = token.endsWith('":') ? "key" : token.startsWith('"') ? "string" : "literal";
    return h(`span.${kind}`, null, parts);
  });
}

/** A long text shows its beginning and its last lines, unless it holds what is searched for. */
function folded(selector, text, draw, lines = FOLD.lines) {
  const head = text.slice(0, FOLD.characters).split("\n", lines).join("\n");
  const later = text.slice(head.length).trimEnd().split("\n").slice(1);
  const tail = later.slice(-FOLD.lastLines).map(clipped).join("\n");
  const isShort = text.length < head.length + tail.length + 80;
  if (isShort || isFound(text)) return h(selector, null, draw(text));
  const brief = () => [draw(head), h("span.faint", null, tail ? "\n⋯\n" : "…"), tail && draw(tail)];
  const body = h(selector, null, brief());
  const all = `Show all ${counted(text.length, "character")}`;
  const toggle = () => {
    const opens = more.textContent === all;
    fill(body, opens ? draw(text) : brief()).classList.toggle("unfolded", opens);
    fill(more, opens ? "Show less" : all);
  };
  const more = h("button.more", { onclick: toggle }, all);
  return h("", null, body, more);
}

/** `value` is a text, `{json}`, or `{fields}` for an object. */
function valueView(value, face = "mono") {
  if (value === "") return h(".faint", null, "(empty)");
  if (typeof value === "string") {
    const draw = face === "error" ? (text) => tagged(byDirection(text)) : marked;
    return folded(`.text.${face}`, value, draw);
  }
  if (value.json) return folded(".text.mono", indented(value.json), coloured);
  const field = (pair) => {
    const [name, inner] = pair;
    // The match may be in neither part alone, as with `"status": "late"`.
    const isJoint =
      state.query && fieldTexts(pair).some(isFound) && ![name, ...shownTexts(inner)].some(isFound);
    const label = isJoint ? h("mark", null, name) : marked(name);
    return h("", null, h("dt", null, label), h("dd", null, valueView(inner)));
  };
  return h("dl.fields", null, pagedToMatch(value.fields, 40, field, fieldTexts));
}

/** A value's texts as the page lays them out, for search. */
function shownTexts(value) {
  if (value == null) return [];
  if (typeof value === "string") return [value];
  return value.json ? [indented(value.json)] : value.fields.flatMap(fieldTexts);
}

function fieldTexts([name, inner]) {
  const [text] = shownTexts(inner);
  return [
    `${name} ${text}`,
    `${name}: ${text}`,
    `"${name}": ${inner.json ? text : JSON.stringify(text)}`,
  ];
}

const holdsMatch = (value) => Boolean(state.query) && shownTexts(value).some(isFound);

function plainText(value) {
  if (value == null || typeof value === "string") return value ?? "";
  if (value.json) return value.json;
  return value.fields.map(([name, inner]) => `${name}: ${plainText(inner)}`).join(", ");
}

function disclosure(title, draw, isOpen = false) {
  const open = () => element.children.length === 1 && element.append(h("", null, draw()));
  const element = h("details", { ontoggle: open }, h("summary", null, icon("chevron"), title));
  if (isOpen) open();
  element.open = isOpen;
  return element;
}

function blockView(block) {
  if (block.image) return imageView(block.image);
  if (block.value == null) return h(".faint", null, block.label);
  if (!block.label) return valueView(block.value, "prose");
  return disclosure(block.label, () => valueView(block.value, "prose"), holdsMatch(block.value));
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
