// The bar above every screen: where one can go, what waits, and who is signed in.

const mayHaveQuotas = boot.hasQuotas || boot.isWholeStore;
const waitingCount = h("span.waiting-count", { hidden: "" });

function showWaiting(total) {
  fill(waitingCount, total > 999 ? "999+" : String(total)).hidden = !total;
}

function showMasthead(current) {
  const places = [
    (may("run") || may("read")) && ["Runs", "/ui", "list"],
    may("read") && ["Inbox", "/ui/inbox", "inbox", waitingCount],
    may("run") && ["Start", "/ui/start", "run"],
    may("read") && mayHaveQuotas && ["Quotas", "/ui/quotas", "gauge"],
  ];
  const place = ([name, href, iconName, extra]) =>
    h("a", { href, "aria-current": name === current ? "page" : null }, icon(iconName), name, extra);
  const rights = `May ${boot.caller.may.join(", ")}`;
  const masthead = h(
    "header.masthead",
    null,
    h(
      "a.brand",
      { href: "/ui", "aria-label": "flowengine" },
      byId("logo"),
      h("b", null, "flowengine"),
    ),
    h("nav", { "aria-label": "Console" }, places.filter(Boolean).map(place)),
    boot.signIn && h("span.caller", { title: rights }, icon("message"), boot.caller.name),
    byId("theme"),
    boot.signIn && button(icon("leave"), signOut, { "aria-label": "Sign out", title: "Sign out" }),
  );
  document.body.prepend(masthead, offline);
}

function countWaiting() {
  if (may("read")) poll(5, async () => showWaiting((await get("/ui/api/inbox")).total));
}
