// The text of replies that are still arriving.

/** `onText()` is called when `drafts` has changed, and `onEvent()` when the trace has. */
function replyStream(run, onText, onEvent) {
  const drafts = new Map(); // by the address of their turn
  let reading = null;

  function take(type, { at, text }) {
    if (type === "text_delta") drafts.set(at, (drafts.get(at) ?? "") + text);
    else if (type === "text_reset") drafts.delete(at);
    else return onEvent();
    onText();
  }

  async function follow(seq) {
    if (reading || document.hidden) return;
    reading = new AbortController();
    drafts.clear(); // A new stream tells a reply from its beginning.
    const path = withQuery(`/runs/${run}/events`, { deltas: true, seq });
    // If it breaks, the chat's next look at the run opens another.
    await readEvents(path, reading.signal, take).catch(() => {});
    reading = null;
  }

  // A browser has six connections to a server, which tabs out of sight must not use up.
  document.addEventListener("visibilitychange", () => document.hidden && reading?.abort());
  return { drafts, follow };
}
