// On the trace page: the console around it, and following its run.

const CLOCK_SECONDS = 5; // A run's time goes on between its events.

function runTools({ run, status, waits, isChat, isOwn }, refresh) {
  return h(
    "",
    null,
    isActive(status) && h("span.live", { title: "This page follows the run" }, "Live"),
    waits > 0 &&
      actionLink(
        ".primary",
        withQuery("/ui/inbox", { run }),
        may("decide") ? "Decide" : "See what waits",
      ),
    isChat && actionLink("", `/ui/runs/${run}/chat`, "Chat"),
    actionLink("", withQuery("/ui", { workflow: runs[0].root.name, compare: run }), "Compare…"),
    isOpen(status) && (isOwn || may("decide")) && cancelButton(run, refresh),
  );
}

function followRun(standing) {
  const [run, tools] = [runs[0], h(".run-tools")];
  let [drawnAt, drawSeconds] = [performance.now(), 0];
  const age = () => (performance.now() - drawnAt) / 1000;

  /** In place, since the page's links and its state hold the run itself. */
  function replaceRun(fresh) {
    for (const name of Object.keys(run)) if (name !== "waterfall") delete run[name];
    linked(Object.assign(run, fresh), "");
    drawRun();
  }

  function drawRun() {
    // That note is for a saved page, which stands still.
    if (isActive(standing.status))
      run.root.error = run.root.error?.replace(/^This page[^.]*\.\s*/, "");
    views.clear();
    show(false);
    const { name, status, reason } = run.root;
    document.title = `${name}: ${status}${reason ? ` (${reason})` : ""}`;
  }

  async function load() {
    if (isHeld() || age() < 5 * drawSeconds) return; // A very long run is drawn less often.
    const isStale = standing.status === "running" && age() > CLOCK_SECONDS;
    const began = performance.now();
    const news = await get(`/ui/api/runs/${standing.run}/page`, {
      version: isStale ? null : standing.version,
    });
    if (!news || isHeld()) return;
    standing = news.standing;
    keepingPlace(() => replaceRun(news.runs[0]));
    showTools();
    drawnAt = performance.now();
    drawSeconds = (drawnAt - began) / 1000;
  }

  const showTools = () =>
    redraw(tools, { ...standing, version: null }, (now) => runTools(now, refresh));
  const refresh = poll(1, load);
  if (isActive(standing.status)) drawRun();
  showTools();
  document.querySelector(".top").append(tools);
}

showMasthead("Runs");
countWaiting();
if (boot.standing) followRun(boot.standing);
