// Keeping a screen current, and saying so when that fails.

const failing = new Set();
const offline = h(
  ".offline.warn",
  { role: "status", hidden: "" },
  icon("warn"),
  "The server does not answer, so this may be out of date. Trying again…",
);

/**
 * Runs `work` now, and every few seconds while the tab is in sight, never twice at once.
 * Gives a function that runs it again, and resolves when that is done. It has a method `stop`, and
 * `first`, the promise of the first time.
 */
function poll(seconds, work, onRefusal = () => {}) {
  let [timer, running, next] = [null, Promise.resolve(), null];
  const life = new AbortController();

  async function once() {
    next = null;
    clearTimeout(timer);
    try {
      await work();
      failing.delete(work);
    } catch (error) {
      if (!(error instanceof Refusal)) reportError(error);
      else if (error.code !== "unauthorized") onRefusal(error);
      if (["unreachable", "unavailable", "internal"].includes(error.code)) failing.add(work);
    }
    if (life.signal.aborted) failing.delete(work);
    offline.hidden = !failing.size;
    timer = setTimeout(ifWatched, seconds * 1000);
  }

  const again = () => (next ??= running = running.then(once));
  const ifWatched = () => life.signal.aborted || document.hidden || isSignedOut() || again();
  document.addEventListener("visibilitychange", ifWatched, { signal: life.signal });
  addEventListener("signedin", ifWatched, { signal: life.signal });
  return Object.assign(again, { first: again(), stop: () => life.abort() });
}
