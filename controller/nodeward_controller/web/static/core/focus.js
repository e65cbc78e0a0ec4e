// Keeping the keyboard's place while the page changes under it.

const LANDINGS = "li, tr, section, main";

/** The browser drops the focus when its element moves or goes. It is put back, or on what held the element. */
export function keepingFocus(draw) {
  const lineage = [];
  for (let each = document.activeElement; each && each !== document.body; each = each.parentElement) lineage.push(each);
  draw();
  if (document.activeElement !== document.body) return;
  const survivor = lineage.find((each) => each.isConnected);
  focusOn(survivor === lineage[0] ? survivor : survivor?.closest(LANDINGS));
}

/** Any element will do. Tab then goes on from there. */
export function focusOn(element) {
  if (!element) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}
