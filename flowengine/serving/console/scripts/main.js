// Chooses the screen by the URL.

/** Each with its path, its place in the masthead, and the roles of which it needs one. */
const SCREENS = [
  [/^\/ui\/?$/, "Runs", ["run", "read"], runListScreen],
  [/^\/ui\/runs\/([\w-]+)(?:\/chat)?$/, "Runs", ["run", "read"], chatScreen],
  [/^\/ui\/inbox$/, "Inbox", ["read"], inboxScreen],
  [/^\/ui\/start$/, "Start", ["run"], workflowsScreen],
  [/^\/ui\/start\/([\w-]+)$/, "Start", ["run"], startScreen],
  [/^\/ui\/quotas$/, "Quotas", ["read"], quotaScreen],
];

function screenView([path, , roles, draw] = []) {
  if (boot.error) return refusalView(boot.error);
  if (!path) return refusalView({ code: "not_found", message: "The console has no such page." });
  if (roles.some(may)) return draw(location.pathname.match(path)[1]);
  const needed = roles.map((role) => `\`${role}\``).join(" or ");
  const text = `This page needs the role ${needed}, which the token of \`${boot.caller.name}\` lacks.`;
  return refusalView({ code: "forbidden", message: text });
}

if (boot.caller) {
  const found = SCREENS.find(([path]) => path.test(location.pathname));
  if (location.hash.startsWith("#link=")) history.replaceState(null, "", location.pathname);
  showMasthead(found?.[1]);
  fill(byId("screen"), screenView(found));
  if (![runListScreen, inboxScreen].includes(found?.[3])) countWaiting();
  document.querySelector("[autofocus]")?.focus();
} else showSignIn();
