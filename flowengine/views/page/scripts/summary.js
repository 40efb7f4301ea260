// What the page leads with: the outcome, its reason, the totals and the findings.

function commandView(command) {
  return h(
    ".command",
    null,
    h("code", null, command),
    copyButton("Copy the command", () => command),
  );
}

function pendingView(run, wait) {
  return h(
    ".pending",
    null,
    h("p", null, addressLink(run, wait.at), " ", message(wait.message)),
    wait.arguments && h(".faint.mono.clipped", null, plainText(wait.arguments).slice(0, 300)),
    wait.commands.map(commandView),
  );
}

function outcomeView(run) {
  const { status, reason, error, output, inherited } = run.root;
  const tone = toneOf(status);
  const place = run.place;
  const line = place && run.sources.get(place.file)?.split("\n")[place.line - 1];
  const json = output?.json && indented(output.json.slice(0, 600));
  const answer = status === "completed" && (json || plainText(output));
  return h(
    `section.outcome.${tone}`,
    { "aria-label": "Outcome" },
    h("span.emblem", null, icon(tone)),
    h(
      ".body",
      null,
      h("h1", null, capital(status), reason && [" ", h("code", null, reason)]),
      error && folded("p.text.why", error, message, 4),
      run.note && h("p.text.why", null, message(run.note)),
      answer && h("p.why.answer", null, answer.slice(0, 600)),
      (place || run.cause) &&
        h(
          "p.where",
          null,
          run.cause && ["At ", addressLink(run, run.cause)],
          place &&
            link(
              ".place",
              run,
              run.cause ?? "",
              [
                h("span", null, `${place.file}:${place.line}`),
                line && h("code", null, line.trim().slice(0, 200)),
              ],
              { place },
            ),
        ),
      run.origin && h("p.faint.origin", null, message(run.origin)),
      run.forkedFrom &&
        h(
          "p.faint",
          null,
          "A fork of the run ",
          h("code", null, run.forkedFrom),
          ". What it reused is not counted in its tokens and cost",
          inherited && `: ${counted(inherited.tokens, "token")}`,
          inherited?.cost && `, ${dollars(inherited.cost)}`,
          ".",
        ),
      run.command && commandView(run.command),
      paged(run.pending, 3, (wait) => pendingView(run, wait)),
      run.unread.length > 0 &&
        h(
          "p.where",
          null,
          `${counted(run.unread.length, "message")} waiting to be read by `,
          addressLink(run, CHAT),
        ),
    ),
  );
}

function noticesView(run) {
  if (!run.notices.length) return null;
  const notice = (text) => h("p", null, message(text));
  return h(
    "section",
    { "aria-label": "What is missing" },
    callout("warn", h("strong", null, "This trace is not whole"), paged(run.notices, 4, notice)),
  );
}

function meter(share) {
  const tone = share >= 0.9 ? "warn" : "wait";
  return h(`.meter.${tone}`, null, h("i", { style: { width: percent(Math.min(1, share)) } }));
}

function totalsOf(run) {
  const { usage, tokens, cost, inherited } = run.root;
  const calls = run.nodes.filter((node) => node.kind === "call");
  const input = tokens - usage.output_tokens;
  return {
    seconds: run.root.seconds,
    tokens,
    cost,
    wholeTokens: wholeTokens(run.root),
    wholeCost: cost == null || inherited?.cost === null ? null : cost + (inherited?.cost ?? 0),
    turns: run.turns,
    reused: run.nodes.filter((node) => node.kind === "turn" && node.reused).length,
    calls: calls.length,
    failed: calls.filter((call) => toneOf(call.status) === "bad").length,
    rerun: calls.filter((call) => call.rerun).length,
    cached: input ? usage.cache_read_input_tokens / input : 0,
  };
}

function totalsView(run) {
  const totals = totalsOf(run);
  const { reserved } = run.root;
  const total = (name, value, note, share) =>
    h(
      "",
      null,
      h("dt", null, name),
      h(
        "dd",
        null,
        h("b", null, value),
        note && h("small", null, note),
        share != null && meter(share),
      ),
    );
  const spending = (name, key, format) => {
    const { figure, label } = BUDGETS[key];
    const budget = limitsOf(run.root)[key];
    const note = [
      reserved?.[figure] && `+ ${format(reserved[figure])} reserved`,
      budget && `of ${label(budget)}`,
    ];
    const share = budget ? charged(run.root, figure) / budget : null;
    return total(name, format(totals[figure]), note.filter(Boolean).join(", "), share);
  };
  const notes = (...parts) => parts.filter(Boolean).join(", ");
  const some = (amount, what) => amount && `${number(amount)} ${what}`;
  return h(
    "dl.totals",
    null,
    total(
      "Time",
      duration(totals.seconds),
      notes(
        run.asOf && `at ${new Date(run.asOf).toLocaleTimeString()}`,
        run.pauses.length && counted(run.pauses.length, "resume"),
      ),
    ),
    total("Turns", number(totals.turns), some(totals.reused, "reused")),
    total(
      "Tool calls",
      number(totals.calls),
      notes(some(totals.failed, "failed"), some(totals.rerun, "run again")),
    ),
    spending("Tokens", "token_budget", number),
    total("Cached input", `${Math.round(100 * totals.cached)}%`, run.cacheEffect),
    spending("Cost", "cost_budget", dollars),
  );
}

/** The first place of each message that is not the finding's own. */
function variantsOf({ messages }) {
  const places = Map.groupBy(Object.keys(messages), (at) => messages[at]);
  return [...places].map(([text, [at]]) => ({ at, text }));
}

function findingsView(run) {
  if (!run.findings.length) return null;
  const row = (finding) =>
    link(".finding", run, finding.at, [
      icon("finding"),
      h("span", null, h("strong", null, finding.title), " ", message(finding.message)),
      h(
        "span.address",
        { title: finding.at },
        finding.at.replace(/\/turn\d+(\/call\d+)?$/, ""),
        finding.places.length > 1 && h("small", null, ` +${number(finding.places.length - 1)}`),
      ),
    ]);
  const variant = ({ at, text }) =>
    link(".finding.variant", run, at, [
      h("span", null, message(text)),
      h("span.address", { title: at }, at.replace(/\/turn\d+(\/call\d+)?$/, "")),
    ]);
  const group = (finding) => h("", null, row(finding), paged(variantsOf(finding), 2, variant));
  return h("section.findings", { "aria-label": "Findings" }, paged(run.findings, 5, group));
}
