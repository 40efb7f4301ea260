// Signing in, at first and when a session ends under an open screen.

const isSignedOut = () => Boolean(byId("sign-in"));

function tokenForm(signIn) {
  const attributes = { type: "password", required: "", autocomplete: "current-password" };
  const input = h("input.entry", { id: "token", autofocus: "", ...attributes });
  const onsubmit = async (event) => {
    event.preventDefault();
    await signIn({ token: input.value.trim() });
    input.select();
  };
  return h(
    "form",
    { onsubmit },
    h(
      ".field",
      null,
      h("label", { for: "token" }, "Token"),
      input,
      h("small", null, "Its roles decide what you can see and do."),
    ),
    h("button.action.primary", null, "Sign in"),
  );
}

function linkForm(say) {
  const printLink = () =>
    post("/ui/link").then(
      () => say("good", "There is a link in that terminal now."),
      (refusal) => say("bad", refusal.message),
    );
  return h(
    "form",
    null,
    h("p.faint", null, message("Open the link that `flow ui` printed. Each link works once.")),
    action(".primary", "Print a link in its terminal", printLink),
  );
}

function showSignIn() {
  if (isSignedOut()) return;
  const notice = h("", { role: "alert" });
  const say = (tone, text) => fill(notice, callout(tone, message(text)));

  async function signIn(proof) {
    try {
      const caller = await post("/ui/session", proof);
      if (caller.name !== boot.caller?.name) return location.reload();
      dialog.remove(); // What was typed on the screen behind it is still there.
      dispatchEvent(new Event("signedin"));
    } catch (refusal) {
      say("bad", refusal.message);
    }
  }

  function useLink() {
    if (!location.hash.startsWith("#link=")) return;
    const link = location.hash.slice("#link=".length);
    history.replaceState(null, "", location.pathname + location.search);
    signIn({ link });
  }

  const logo = byId("logo").cloneNode(true);
  const dialog = h(
    "dialog",
    { id: "sign-in", "aria-label": "Sign in", oncancel: (event) => event.preventDefault() },
    logo,
    h("h1", null, "Sign in to flowengine"),
    notice,
    boot.signIn === "link" ? linkForm(say) : tokenForm(signIn),
  );
  dialog.addEventListener("close", () => dialog.showModal()); // A second Esc cannot be prevented.
  if (boot.caller) say("warn", "Your session has ended. Sign in again to carry on.");
  else document.title = "Sign in · flowengine";
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", useLink);
  useLink();
}

async function signOut() {
  await request("/ui/session", { method: "DELETE" }).then(
    () => location.assign("/ui"),
    () => (offline.hidden = false),
  );
}

addEventListener("signedout", showSignIn);
