// Following the operations that this user began, on whichever page they go on to.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { href } from "../core/route.js";
import { operationIcon, operationTitle, progressBar, stillHeld } from "../parts/operations.js";
import { prose } from "../parts/widgets.js";

const LINGER_MS = 6_000;
const MOST = 3;
const tracked = new Map();

export function track(operation) {
  tracked.set(operation.id, { accepted: operation });
  redraw();
}

export function toasts() {
  return h(".toasts", { role: "log", "aria-label": "Your operations" }, [...tracked.values()].slice(-MOST).map(toast));
}

function toast(entry) {
  const { id, cluster } = entry.accepted;
  const operation = read(path`operations/${id}`).data ?? entry.accepted;
  const dismiss = () => tracked.delete(id) && redraw();
  // Anything short of a plain success stays until it is dismissed.
  const wentAsAsked = ["succeeded", "cancelled"].includes(operation.state) && !Object.keys(operation.still_held).length;
  if (wentAsAsked) entry.leaving ??= setTimeout(dismiss, LINGER_MS);
  return h(
    ".toast",
    { key: id },
    operationIcon(operation),
    h(
      ".grow",
      h("a.title", { href: href({ cluster, page: "operations", operation: id }) }, operationTitle(operation)),
      h("p.muted", prose(operation.message)),
      stillHeld(operation),
      progressBar(operation),
    ),
    h("button.plain", { "aria-label": "Dismiss", onclick: dismiss }, "×"),
  );
}
