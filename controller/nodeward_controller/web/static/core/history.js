// Moving through the browser's history. A new page starts at its top, and one that is returned to is as it was left.
// The browser cannot do that itself, as a page is short until its data has come.

import { focusOn } from "./focus.js";
import { isLoading } from "./live.js";

/** By entry of the history: how far it was scrolled, and which link had the focus. */
const marks = new Map();
let shown = {};
let returningTo;

history.scrollRestoration = "manual";
for (const input of ["wheel", "touchmove", "keydown"]) {
  addEventListener(input, () => (returningTo = undefined), { passive: true });
}

/** The fragment of the page that led here, if any did. */
export const previousFragment = () => history.state?.from;

/** Runs a drawing, which may be the first of another entry of the history. */
export function keepingPlace(draw) {
  if (!history.state) history.replaceState({ entry: Math.random(), from: shown.fragment }, "");
  const { entry } = history.state;
  const hasMoved = shown.entry !== undefined && shown.entry !== entry;
  if (hasMoved) marks.set(shown.entry, { top: scrollY, link: document.activeElement?.getAttribute("href") });
  draw();
  shown = { entry, fragment: location.hash };
  if (hasMoved) arrive(entry);
  if (returningTo && !isLoading()) requestAnimationFrame(restore); // by then the map has its height
}

function arrive(entry) {
  returningTo = marks.get(entry);
  scrollTo(0, 0);
  // Each arrow key in the list of clusters is a move, so the list has to keep the focus.
  if (!document.activeElement?.matches("header select")) focusOn(document.querySelector("main"));
}

function restore() {
  if (!returningTo) return;
  const { top, link } = returningTo;
  returningTo = undefined;
  scrollTo(0, top);
  focusOn([...document.querySelectorAll("main a")].find((each) => each.getAttribute("href") === link));
}
