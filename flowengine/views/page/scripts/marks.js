// What is searched for, and its marks in a text.

const MAX_MARKS = 500;
const MAX_QUERY = 1000; // characters, since a longer pattern may not compile

/**
 * The pattern for what was typed. JSON is found with or without its escapes and its layout, so
 * both what the page shows and what a tool returned can be pasted.
 */
function queryOf(text) {
  const tokens = text.slice(0, MAX_QUERY).match(/\s+|\\+|[^]/g);
  const loose = { '"': '\\\\{0,3}"', "`": "`?" };
  const pattern = (token, index) => {
    if (/^\s/.test(token)) {
      const isLayout = /[{[,:]/.test(tokens[index - 1]) || /[}\]]/.test(tokens[index + 1]);
      return `(?:\\s|\\\\[nrt])${isLayout ? "*" : "+"}`;
    }
    if (token[0] === "\\") return `\\\\{${Math.ceil(token.length / 2)},${4 * token.length}}`;
    const next = tokens[index + 1] ?? " ";
    const mayBreak = !/^\s/.test(next) && (/[{[,:]/.test(token) || /[}\]]/.test(next));
    return (loose[token] ?? token.replace(/[\^$.*+?()[\]{}|]/, "\\$&")) + (mayBreak ? "\\s*" : "");
  };
  const query = new RegExp(tokens.map(pattern).join(""), "i");
  return query.test("") ? /`/ : query;
}

const isFound = (text) => Boolean(state.query?.test(printable(text)));

/** For each piece, its text with marks. A match may run over several pieces. */
function markedPieces(pieces) {
  if (!state.query) return pieces;
  const texts = pieces.map(printable);
  const matches = texts.join("").matchAll(new RegExp(state.query, "gi"));
  let [match, marks, start] = [matches.next().value, 0, 0];
  return texts.map((text) => {
    const parts = [];
    let done = 0;
    while (match && match.index < start + text.length) {
      const [from, to] = [Math.max(0, match.index - start), match.index + match[0].length - start];
      parts.push(text.slice(done, from), text && h("mark", null, text.slice(from, to)));
      done = to;
      if (to > text.length) break;
      match = ++marks < MAX_MARKS && matches.next().value;
    }
    start += text.length;
    return [parts, text.slice(done)];
  });
}

/** The text, with what is searched for marked. */
const marked = (text) => markedPieces([text])[0];

/** `paged`, but with a first page that reaches the first item that holds a match. */
function pagedToMatch(items, step, draw, textsOfItem) {
  const match = state.query ? items.findIndex((item) => textsOfItem(item).some(isFound)) : -1;
  return paged(items, Math.max(step, match + 1), draw);
}
