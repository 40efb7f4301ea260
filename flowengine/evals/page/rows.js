// The rows that changed or were missed, each with its conversations.

const brief = (value) => String(Number(value.toFixed(2)));
const SPEAKERS = { user: "User", model: "Model" };

function said(entry) {
  const text = h(".text", null, entry.text);
  if (entry.kind === "note") return h("p.faint", null, entry.text);
  if (entry.kind === "system") {
    const opening = [icon("chevron"), h("b", null, "System"), h("span.clipped.faint", null, entry.text)];
    return h("details.message.system", null, h("summary", null, opening), text);
  }
  if (entry.kind !== "call") {
    const head = h("header", null, h("b", null, SPEAKERS[entry.kind]), h("small", null, entry.at));
    return h(`.message.${entry.kind}`, null, head, text);
  }
  return h(
    ".call",
    null,
    h("header", null, h("span.kind.is-call", null, icon("call")), h("b", null, entry.tool)),
    h(".arguments.text.mono", null, entry.arguments),
    h(entry.is_ok ? ".result" : ".result.bad", null, text),
  );
}

function conversation(run, index) {
  const repeat = report.repeat > 1 && h("small", null, `repeat ${run.repeat}, its lowest`);
  const scores = report.scores.map((name, at) => h("span.tag.idle", null, `${name} ${brief(run.scores[at])}`));
  const labelled = (label, text) => h("", null, h("b", null, label), h(".text", null, text));
  const isSaid = run.output == null || run.output === run.messages.at(-1)?.text;
  return h(
    "article",
    null,
    h("header", null, h("h3", null, variantName(index)), badge(run.status), scores, repeat),
    run.messages.map(said),
    !isSaid && labelled("Output", run.output),
    run.error && h(".callout.bad", null, icon("bad"), h(".text", null, run.error)),
    run.judges.map(([name, reason]) => h(".callout.idle", null, labelled(`Judge: ${name}`, reason))),
    run.run && h("code.faint", null, `flow trace show ${run.run}`),
  );
}

/** A tag for each score that differs from the first variant's, or from the baseline's. */
function changesIn({ runs }) {
  const tag = (subject, from, to) =>
    from != null && from !== to &&
    h(`span.tag.${to > from ? "good" : "bad"}`, null, `${subject} ${brief(from)} → ${brief(to)}`);
  return runs.flatMap((run, index) =>
    report.scores.flatMap((score, at) => {
      const subject = runs.length > 1 ? `${report.variants[index].name}: ${score}` : score;
      return [
        tag(subject, runs[0].scores[at], run.scores[at]),
        tag(`${subject} since the baseline`, run.before[at], run.scores[at]),
      ];
    }),
  ).filter(Boolean);
}

function listedRow(row) {
  const changes = changesIn(row);
  const missed = report.scores.map((name, at) => {
    const value = row.runs[0].scores[at];
    return value < 1 && h("span.tag.idle", null, `${name} ${brief(value)}`);
  });
  const summary = h(
    "summary",
    null,
    icon("chevron"),
    h("small", null, `row ${row.number}`),
    h("span.clipped", null, row.columns.map(([, cell]) => cell).join(" · ")),
    h(".tags", null, changes.length ? changes : missed),
  );
  const open = () => {
    const columns = row.columns.map(([name, cell]) => [h("dt", null, name), h("dd.text", null, cell)]);
    element.append(h("dl", null, columns), h(".conversations", null, row.runs.map(conversation)));
  };
  const element = h("details.listed", null, summary);
  element.addEventListener("toggle", open, { once: true });
  return element;
}

function rowsCard(title, { count, rows }, order) {
  const rest = count > rows.length && h("p.foot", null, `The first ${rows.length} are shown; -o writes all.`);
  const about = h("small", null, `${counted(count, "row")}, ${order}`);
  return count > 0 && card(title, about, h(".listing", null, paged(rows, 25, listedRow)), rest);
}
