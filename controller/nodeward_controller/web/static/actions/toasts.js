// Following the operations that this user began, on whichever page they go on to.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { leftClosed, operationIcon, operationTitle, outcome, progressBar } from "../parts/operations.js";
import { icon } from "../parts/widgets.js";

const LINGER_MS = 6_000;
const MOST = 3;
const tracked = new Map();

const forgetAll = () => tracked.clear();

export function track(operation) {
  tracked.set(operation.id, { accepted: operation });
  session.signal.addEventListener("abort", forgetAll); // they are not for the next user to see
  redraw();
}

export function toasts() {
  const newest = [...tracked.values()].slice(-MOST);
  return h(".toasts", { role: "log", "aria-label": "Your operations" }, refusedLink(), newest.map(toast));
}

const dismissButton = (onclick) => h("button.plain", { "aria-label": "Dismiss", onclick }, "×");

/** A link with a bad token leaves the present sign-in as it is, which must not pass for the link's. */
function refusedLink() {
  if (!session.refusal) return null;
  const why = `${session.refusal} Your own sign-in stays.`;
  const text = [h("strong", "The link did not sign you in"), h("p.muted", why)];
  const dismiss = () => session.refuse(null);
  return h(".toast", { key: "refusal" }, icon("warn"), h(".grow", text), dismissButton(dismiss));
}

function toast(entry) {
  const { id, cluster } = entry.accepted;
  const operation = read(path`operations/${id}`).data ?? entry.accepted;
  const dismiss = () => tracked.delete(id) && redraw();
  // Anything short of a plain success stays until it is dismissed.
  const wentAsAsked = ["succeeded", "cancelled"].includes(operation.state) && !leftClosed(operation);
  if (wentAsAsked) entry.leaving ??= setTimeout(dismiss, LINGER_MS);
  return h(
    ".toast",
    { key: id },
    operationIcon(operation),
    h(
      ".grow",
      h("a.title", { href: href({ cluster, page: "operations", operation: id }) }, operationTitle(operation)),
      outcome(operation),
      progressBar(operation),
    ),
    dismissButton(dismiss),
  );
}
