// Choosing a workflow, and starting it from a form.

function workflowTile({ name, description, isChat, fields }) {
  return h(
    "a.card.workflow-tile",
    { href: `/ui/start/${name}` },
    h(`span.kind.${isChat ? "is-turn" : "is-step"}`, null, icon(isChat ? "ask" : "workflow")),
    h("b", null, name),
    h("p.faint", null, description),
    h(
      "small",
      null,
      isChat ? "Chat" : "Workflow",
      fields.length > 0 && ` · ${counted(fields.length, "input")}`,
    ),
  );
}

function workflowsScreen() {
  const hint = message("Name their files to start them from here, as in `flow ui workflow.yaml`.");
  return h(
    ".screen.slim",
    null,
    heading("Start", "Run a workflow, or chat with an agent."),
    boot.workflows.length
      ? h(".workflow-tiles", null, boot.workflows.map(workflowTile))
      : h(".card", null, blankView("workflow", "No workflows", hint)),
  );
}

function startScreen(name) {
  const workflow = boot.workflows.find((each) => each.name === name);
  if (!workflow) return refusalView({ code: "not_found", message: "There is no such workflow." });
  const inputs = workflow.fields.map(fieldView);
  const first = { name: "message", label: "Your first message", kind: "text", required: true };
  const opening = workflow.needsMessage ? [fieldView(first)] : [];
  const [fields, problem] = [[...inputs, ...opening], h("", { role: "alert" })];
  // While nothing is edited the key stays, so a second click finds the run of the first.
  let key = newKey();

  function showRefusal(refusal) {
    const at = ({ field }) => inputs.find(({ name }) => field === `inputs.${name}`);
    const placed = refusal.faults.filter(at);
    for (const fault of placed) at(fault).complain(capital(fault.message));
    if (placed.length) at(placed[0]).control.focus();
    const isTold = placed.length > 0 && placed.length === refusal.faults.length;
    fill(problem, !isTold && callout("bad", message(capital(refusal.message))));
  }

  async function onsubmit(event) {
    event.preventDefault();
    const [said, given] = [readFields(opening), readFields(inputs)];
    if (!said || !given) return;
    submit.ariaBusy = true;
    try {
      const { run } = await post(
        `/workflows/${name}/runs`,
        jsonOf([["inputs", jsonOf(given)], ...said]),
        key,
      );
      location.assign(workflow.isChat ? `/ui/runs/${run}/chat` : `/ui/runs/${run}`);
    } catch (refusal) {
      showRefusal(refusal);
    }
    submit.ariaBusy = false;
  }

  opening.forEach(({ control }) => sendsOnEnter(control).classList.add("tall"));
  const submit = h(
    "button.action.primary",
    null,
    icon("run"),
    workflow.isChat ? "Start the chat" : "Start the run",
  );
  (opening[0]?.control ?? submit).autofocus = !inputs.length;
  return h(
    ".screen.slim",
    null,
    h("a.way-back", { href: "/ui/start" }, icon("back"), "All workflows"),
    heading(name, workflow.description),
    h(
      "form.card.form",
      { novalidate: "", onsubmit, oninput: () => (key = newKey()) },
      fields.length
        ? fields.map((field) => field.element)
        : h("p.faint", null, "It takes no inputs."),
      problem,
      h(".actions", null, submit),
    ),
  );
}
