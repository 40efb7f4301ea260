// The reader's place on the trace page, which has to outlast drawing the page again.

const UNFOLDS = "button.more, summary";
const FOCUSABLE = "a, button, select, summary, [tabindex]";
const SCROLLS = "#overview section *, #inspector *";

const partName = (part) => part.dataset.at ?? part.ariaLabel ?? part.id;
const PARTS = "[data-at]:not(.row), section[aria-label], #inspector, #overview";

/** Gives a function that finds the element's counterpart once the page is drawn again. */
function finderOf(element, selector) {
  const part = element.parentElement.closest(PARTS);
  const alike = (inside) =>
    [...inside.querySelectorAll(selector)].filter(
      (each) => each.parentElement.closest(PARTS) === inside,
    );
  const [name, index] = [partName(part), alike(part).indexOf(element)];
  return () => {
    const counterpart = [...document.querySelectorAll(PARTS)].find(
      (each) => partName(each) === name,
    );
    return counterpart && alike(counterpart)[index];
  };
}

/** What the reader has unfolded or chosen, in order, as steps that can be taken again. */
let steps = [];
let isRetracing = false;

function noteStep(element, selector, take) {
  if (isRetracing || !element?.closest(".panes")) return;
  steps.push({
    find: finderOf(element, selector),
    take,
    isInPane: Boolean(element.closest("#inspector")),
  });
}

function unfold(element) {
  element.click();
  // A disclosure draws its content on this event, which would come too late for the scrolling.
  if (element.tagName === "SUMMARY") element.parentElement.dispatchEvent(new Event("toggle"));
}

addEventListener("click", ({ target }) => noteStep(target.closest(UNFOLDS), UNFOLDS, unfold), true);
addEventListener(
  "change",
  ({ target, target: { value } }) => {
    const choose = (menu) => Object.assign(menu, { value }).dispatchEvent(new Event("change"));
    if (target.closest("#overview select")) noteStep(target, "select", choose);
  },
  true,
);
// The pane is drawn afresh for each selection and each tab.
const paneWatcher = new MutationObserver(() => (steps = steps.filter((step) => !step.isInPane)));
paneWatcher.observe(byId("inspector"), { childList: true });

let isPressing = false;
addEventListener("pointerdown", () => (isPressing = true), true);
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(type, () => (isPressing = false), true);
}

/** Some places cannot be restored, so the page holds still until the reader has left them. */
function isHeld() {
  const isSelecting = getSelection().type === "Range" && document.activeElement !== byId("search");
  return isPressing || isSelecting || Boolean(document.querySelector("dialog[open]"));
}

function keepingPlace(draw) {
  const overview = byId("overview");
  const topOf = (element) => element.getBoundingClientRect().top;
  const scrolled = [...document.querySelectorAll(SCROLLS)]
    .filter(
      (element) => element.scrollTop || element.scrollLeft || element.matches(".rows, .panel-body"),
    )
    .map((element) => {
      const selector = element.classList[0] ? `.${element.classList[0]}` : element.tagName;
      return [finderOf(element, selector), element.scrollLeft, element.scrollTop];
    });
  // The outcome above it changes height, so the card in sight is held, and not the offset.
  const cards = overview.scrollTop ? [...overview.querySelectorAll("section.card")] : [];
  const card = cards.find((each) => each.getBoundingClientRect().bottom > topOf(overview));
  const [offset, top] = [overview.scrollTop, card && topOf(card)];
  const focused = document.activeElement.closest(".panes *");
  const findFocused = focused?.parentElement.closest(PARTS) && finderOf(focused, FOCUSABLE);

  draw();

  for (const element of document.querySelectorAll("[data-measured]"))
    element.dispatchEvent(new Event("measure"));
  isRetracing = true;
  for (const { find, take } of steps) if (find()) take(find());
  isRetracing = false;
  paneWatcher.takeRecords();
  findFocused?.()?.focus({ preventScroll: true });
  for (const [find, x, y] of scrolled) {
    find()?.scrollTo(x, y);
    find()?.dispatchEvent(new Event("scroll"));
  }
  overview.scrollTop = offset;
  const heir = [...overview.querySelectorAll("section.card")].find(
    (each) => each.ariaLabel === card?.ariaLabel,
  );
  if (heir) overview.scrollTop += topOf(heir) - top;
  // The pane goes to its selection again whenever an image has loaded.
  for (const image of byId("inspector").querySelectorAll("img")) {
    image.addEventListener("load", (event) => event.stopImmediatePropagation(), true);
  }
}
