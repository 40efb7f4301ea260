// Light or dark, as the reader last chose.

const THEME_KEY = "flowengine-theme";

/** A browser may refuse storage, and the theme then lasts as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
}

function restoreTheme() {
  const theme = withStorage((storage) => storage.getItem(THEME_KEY));
  if (theme === "light" || theme === "dark") document.documentElement.dataset.theme = theme;
}

fill(byId("theme"), icon("theme")).addEventListener("click", switchTheme);
restoreTheme();
