// Deciding one thing that waits, and saying what became of the decision.

const DOUBLE_CLICK_MS = 1000;

function decidedView(decision, remark) {
  const { verdict, text, changes, time } = decision;
  const element = callout(
    VERDICTS[verdict].tone,
    h("p", null, h("strong", null, decisionWords(decision)), " ", h("small", null, timeView(time))),
    text && h("p.text", { dir: "auto" }, text),
    changes && valueView(changes),
    remark && h("p.remark", null, remark),
  );
  element.classList.add("decided");
  return element;
}

/** The buttons and forms for a wait. `send(verdict, members)` takes the body's JSON members. */
function choicesView(wait, send) {
  const element = h(".choices");
  const go = (selector, label, verdict, members = []) =>
    action(selector, label, () => send(verdict, members));
  const row = (...buttons) => h(".actions", null, buttons);

  function showForm(fields, submit, onMembers, canLeave = true) {
    const onsubmit = (event) => {
      event.preventDefault();
      const members = readFields(fields);
      if (members) onMembers(members);
    };
    const leave = () => (showButtons(), element.querySelector(".secondary").focus());
    const onkeydown = (event) => canLeave && event.key === "Escape" && leave();
    const buttons = row(submit, canLeave && action("", "Back", leave));
    fill(
      element,
      h(
        "form",
        { novalidate: "", onsubmit, onkeydown },
        fields.map((field) => field.element),
        buttons,
      ),
    );
    if (canLeave) fields[0].control.focus();
  }

  function deny() {
    const reason = fieldView({
      name: "text",
      label: "Reason",
      kind: "text",
      hint: "An agent is told this.",
    });
    sendsOnEnter(reason.control);
    showForm([reason], h("button.action.danger", null, "Deny the call"), (members) =>
      send("deny", members),
    );
  }

  function change() {
    const fields = wait.fields.map(fieldView);
    const submit = h("button.action.primary", null, "Approve with changes");
    showForm(fields, submit, (members) =>
      members.length
        ? send("approve", [["arguments", jsonOf(members)]])
        : fields[0].complain("Nothing is changed yet."),
    );
  }

  function showButtons() {
    fill(
      element,
      row(
        go(".primary", [icon("check"), "Approve"], "approve"),
        wait.fields.length > 0 && action(".secondary", "Change…", change),
        action(".secondary", "Deny…", deny),
      ),
    );
  }

  if (wait.kind === "approval") showButtons();
  else if (wait.kind === "in_doubt")
    fill(element, row(go("", "Run it again", "rerun"), go("", "Skip it", "skip")));
  else if (wait.choices)
    fill(
      element,
      row(wait.choices.map((choice) => go("", choice, "answer", [["text", asString(choice)]]))),
    );
  else {
    const answer = fieldView({ name: "text", label: "Your answer", kind: "text", required: true });
    sendsOnEnter(answer.control);
    showForm(
      [answer],
      h("button.action.primary", null, "Send the answer"),
      (members) => send("answer", members),
      false,
    );
  }
  return element;
}

/** `latest()` loads the wait again, and has this shown with it through `show`. */
function decisionView(latest) {
  const [body, notice] = [h(""), h("", { role: "alert" })];
  const element = h(".decision", { tabindex: -1 }, body, notice);
  let [wait, wasOpen, isSending, sent] = [null, false, false, null];
  const say = (tone, text) => fill(notice, callout(tone, message(text)));

  function remark() {
    const isOwn = sent?.wasTaken && wait.decision.verdict === sent.verdict;
    if (isOwn && [boot.caller.name, null].includes(wait.decision.by)) return null;
    if (sent)
      return "That was decided first, so your click changed nothing. Nothing happens twice.";
    return wasOpen ? "That was decided elsewhere while you had it open." : null;
  }

  function draw() {
    if (isSending) return;
    const hadFocus = element.contains(document.activeElement);
    if (wait.decision) notice.querySelector(".bad")?.remove();
    if (wait.decision) redraw(body, [wait.decision, remark()], (shown) => decidedView(...shown));
    else if (!wait.isOpen) {
      redraw(body, "over", () =>
        callout("idle", "This no longer waits: its run has ended or moved on."),
      );
    } else if (!may("decide")) {
      redraw(body, "barred", () => callout("idle", "Your token may read this, but not decide it."));
    } else redraw(body, "open", () => choicesView(wait, send));
    wasOpen ||= wait.isOpen;
    if (hadFocus && !element.contains(document.activeElement))
      element.focus({ preventScroll: true });
  }

  async function send(verdict, members) {
    if (isSending) return sayOnce();
    fill(notice);
    element.ariaBusy = isSending = true;
    sent = { verdict, wasTaken: false, time: performance.now() };
    await latest(); // The server takes a repeat in silence, and a second tab is to be told.
    try {
      if (wait.isOpen) {
        const body = jsonOf([["at", asString(wait.at)], ["seq", wait.seq], ...members]);
        await post(`/runs/${wait.run}/${verdict}`, body).finally(latest);
        sent.wasTaken = true;
      }
    } catch (refusal) {
      // With no answer, or with a busy run, the decision may still arrive.
      sent.wasTaken = ["unreachable", "unavailable", "still_running"].includes(refusal.code);
      const advice = sent.wasTaken ? " It is safe to send the decision again." : "";
      if (wait.isOpen) say("bad", capital(refusal.message) + advice);
      if (wait.isOpen && !sent.wasTaken) sent = null;
    }
    element.ariaBusy = isSending = false;
    draw();
    dispatchEvent(new Event("decided"));
  }

  const sayOnce = () => say("idle", "You clicked twice. The decision was sent once.");
  // The second click may land on whatever the first has put in the button's place.
  const onclick = (event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
    if (sent && performance.now() - sent.time < DOUBLE_CLICK_MS) sayOnce();
  };
  element.addEventListener("click", onclick, true);
  return { element, show: (now) => ((wait = now), draw()) };
}
