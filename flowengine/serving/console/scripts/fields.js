// A form's fields, as forms.py describes them. Each gives its value as JSON text.

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

class Mistake extends Error {}

function checked(isRight, problem, json) {
  if (!isRight) throw new Mistake(problem);
  return json;
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

const textArea = (selector = "") => h(`textarea.entry${selector}`, { rows: 1, dir: "auto" });
const asString = (text) => JSON.stringify(text);

/** For each kind: its control, and how what was typed becomes JSON. */
const CONTROLS = {
  text: [() => textArea(), asString],
  secret: [() => h("input.entry", { type: "password", autocomplete: "off" }), asString],
  date: [() => h("input.entry.short", { type: "date" }), asString],
  number: [
    () => h("input.entry.short", { inputmode: "decimal", autocomplete: "off" }),
    (text) => checked(JSON_NUMBER.test(text.trim()), "Type a number, such as 12 or 4.5.", text),
  ],
  choice: [
    ({ choices, initial }) => {
      const option = ([value, label]) => Object.assign(h("option", null, label), { value });
      return h(
        "select.entry.short",
        null,
        [...(initial ? [] : [["", "Choose…"]]), ...choices].map(option),
      );
    },
    (json) => json,
  ],
  lines: [
    () => textArea(".tall"),
    (text) => JSON.stringify(text.split("\n").filter((line) => line.trim())),
  ],
  json: [
    () => textArea(".tall.mono"),
    (text) => checked(isJson(text), 'This is not JSON. Text needs quotes, as in "text".', text),
  ],
};

let fieldCount = 0;

function fieldView(field) {
  const [draw, toJson] = CONTROLS[field.kind];
  const [control, id] = [draw(field), `field-${++fieldCount}`];
  const problem = h("p.problem", { id: `${id}-problem` });
  Object.assign(control, { id, value: field.initial ?? "", ariaRequired: Boolean(field.required) });
  control.setAttribute("aria-describedby", `${id}-hint ${id}-problem`);
  const initial = control.value; // as the browser holds it, which may have other line ends

  function complain(text) {
    fill(problem, text && message(text));
    control.ariaInvalid = Boolean(text);
  }

  /** Null for one that was left as it is. */
  function json() {
    if (field.required && !control.value.trim()) throw new Mistake("This is needed.");
    return control.value === initial && !field.required ? null : toJson(control.value);
  }

  control.addEventListener("input", () => complain(""));
  const label = h("label", { for: id }, field.label ?? field.name);
  const element = h(
    ".field",
    null,
    h("", null, label, field.required && h("small", null, " required")),
    control,
    h("small", { id: `${id}-hint` }, field.hint),
    problem,
  );
  return { name: field.name, element, control, json, complain };
}

/** The names and JSON values of the fields that are set, or null after showing a mistake. */
function readFields(fields) {
  const [members, wrong] = [[], []];
  for (const field of fields) {
    try {
      members.push([field.name, field.json()]);
      field.complain("");
    } catch (mistake) {
      if (!(mistake instanceof Mistake)) throw mistake;
      field.complain(mistake.message);
      wrong.push(field);
    }
  }
  wrong[0]?.control.focus();
  return wrong.length ? null : members.filter(([, json]) => json != null);
}

/** Enter sends the form, and Shift+Enter starts a new line. */
function sendsOnEnter(control) {
  control.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    control.form.requestSubmit();
  });
  return control;
}
