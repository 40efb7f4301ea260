// A chat with a single agent. For a token that may not read traces, it is every run's page.

function standingView({ run, status, reason, error, waits }) {
  const inbox =
    may("read") && actionLink("", withQuery("/ui/inbox", { run }), "Open it in the inbox");
  const told = (tone, title, text, more) =>
    h(
      ".standing",
      null,
      callout(tone, h("strong", null, title), text && folded("p.text", text, message), more),
    );
  if (waits)
    return told("wait", "This waits for a person", "It goes on when somebody has decided.", inbox);
  if (reason === "cancelled") return told("warn", "The run was cancelled");
  if (status === "completed" || isActive(status)) return h("");
  return told(toneOf(status), reason ? `${capital(status)}: ${reason}` : capital(status), error);
}

function composerView(run, onSent) {
  const attributes = {
    rows: 1,
    dir: "auto",
    "aria-label": "Message",
    placeholder: "Write a message",
  };
  const [input, problem] = [
    sendsOnEnter(h("textarea.entry", attributes)),
    h("", { role: "alert" }),
  ];
  // A message that is sent again after a failure keeps its key, and so arrives once.
  let [last, sending] = [null, Promise.resolve()];

  async function send(text) {
    if (last?.text !== text) last = { text, key: newKey() };
    try {
      await post(`/runs/${run}/messages`, { message: text }, last.key);
      last = null;
      fill(problem);
      onSent();
    } catch (refusal) {
      input.value = [text, input.value].filter(Boolean).join("\n");
      fill(problem, callout("bad", "Not sent. ", message(capital(refusal.message))));
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    const text = input.value;
    input.focus();
    if (!text.trim()) return;
    input.value = "";
    sending = sending.then(() => send(text));
  }

  const submit = h("button.action.primary", { "aria-label": "Send" }, icon("send"));
  return h("form.composer", { hidden: "", onsubmit }, problem, input, submit);
}

function chatScreen(run) {
  const [head, talk, arriving, standing] = [h(""), h(".talk", { role: "log" }), h(".talk"), h("")];
  const scroll = h(
    ".scroll",
    { tabindex: 0, role: "region", "aria-label": "Conversation" },
    loadingView(),
  );
  let chat = null;

  /** The newest text stays in sight, unless the reader has scrolled away from it. */
  function keepingEnd(draw) {
    const wasAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 60;
    draw();
    if (wasAtEnd) scroll.scrollTop = scroll.scrollHeight;
  }

  function showDrafts() {
    const turnOf = (at) => Number(at?.match(/^main\/turn(\d+)$/)?.[1] ?? 0);
    const lastShown = largest(chat.entries.map((entry) => turnOf(entry.at)));
    const isAtWork = isActive(chat.status);
    const texts = [...stream.drafts].filter(([at]) => isAtWork && turnOf(at) > lastShown);
    const dots = () =>
      h(".typing", { role: "img", "aria-label": "At work" }, h("i"), h("i"), h("i"));
    const drafts = texts.length || !isAtWork || chat.waits ? texts : [["", ""]];
    const draw = ([, text]) =>
      bubble(
        "agent",
        chat.isChat ? "Agent" : "Workflow",
        text ? h(".arriving", null, prose(text)) : dots(),
      );
    keepInStep(arriving, drafts, ([at]) => at, draw);
  }

  function headView({ workflow, status, reason, cost, isOwn }) {
    const facts = [runBadge({ status, reason }), h("code", null, run.slice(0, 12)), dollars(cost)];
    return heading(
      workflow,
      h("span.run-facts", null, facts),
      isOpen(status) && (isOwn || may("decide")) && cancelButton(run, refresh),
      may("read") && actionLink("", `/ui/runs/${run}`, "Trace"),
    );
  }

  async function load() {
    chat = await get(`/ui/api/runs/${run}/chat`);
    const { entries, result, seq, ...rest } = chat;
    const isFirst = !talk.isConnected;
    redraw(head, rest, headView);
    composer.hidden = !(chat.isChat && chat.isOwn) || chat.reason === "cancelled";
    keepingEnd(() => {
      if (isFirst) fill(scroll, talk, arriving, standing);
      const last = result != null && { id: "result", kind: "agent", who: "Result", value: result };
      showEntries(talk, last ? [last] : entries);
      showDrafts();
      redraw(standing, { run, ...rest }, standingView);
    });
    const input = composer.querySelector("textarea");
    if (chat.isAnothers) input.placeholder = "Write as this run's user";
    else if (isFirst) input.focus();
    if (isOpen(chat.status)) stream.follow(seq);
  }

  const stream = replyStream(
    run,
    () => keepingEnd(showDrafts),
    () => refresh(),
  );
  const composer = composerView(run, () => ((scroll.scrollTop = scroll.scrollHeight), refresh()));
  const refresh = poll(3, load, whileLoading(scroll));
  return h(".chat", null, head, scroll, composer);
}
