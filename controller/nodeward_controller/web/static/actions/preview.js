// A dry run, as the dialog shows it.

import { hasCode } from "../core/causes.js";
import { h, render } from "../core/dom.js";
import { count, number, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { complaint, tag } from "../parts/widgets.js";
import { workloadList } from "../parts/workloads.js";

const DESTRUCTIONS = ["would_be_removed", "would_be_destroyed", "would_be_destroyed_if_idle"];

const drawn = new WeakMap();

const isDestroyed = ({ cause }) =>
  DESTRUCTIONS.some((code) => hasCode(cause, code)) || hasCode(cause, "would_begin_with", { rung: "replace" });

/** How many machines it would destroy. SUNK chooses its own, so for its pools only the counts tell. */
export const destroyed = ({ nodes, counts }) =>
  Math.max(nodes.filter(isDestroyed).length, counts ? counts.old - counts.new : 0);

/** The `former` one stays, dimmed, while the next is on its way. */
export function previewView({ data, error, former }, retry) {
  const shown = !error && (data ?? former);
  return h(
    "section.preview",
    { "aria-label": "Dry run", "aria-live": "polite", "aria-busy": !data && !error, tabindex: 0 },
    h("h3", "Dry run", shown && extent(shown)),
    shown && drawnOnce(shown),
    error && [complaint(error.message), h("button.button.small", { type: "button", onclick: retry }, "Try again")],
    !shown && !error && h("p.muted", "Asking the controller…"),
  );
}

/** The totals, as the list may need scrolling. A job that spans nodes counts once. */
function extent(preview) {
  const { nodes } = preview;
  const byAction = Object.groupBy(
    nodes.flatMap((each) => each.workloads),
    (each) => each.action,
  );
  const total = (action) => new Set(byAction[action]?.map((each) => each.name)).size;
  const machines = destroyed(preview);
  const atRisk = nodes.filter((node) => !isDestroyed(node) && hasCode(node.cause, "might_be_destroyed")).length;
  const claimed = nodes.filter((node) => hasCode(node.cause, "meet_claim")).length;
  return [
    nodes.length > 1 && tag(count(nodes.length, "node")),
    machines > 0 && tag(`destroys ${count(machines, "machine")}`, "bad"),
    atRisk > 0 && tag(`may destroy ${count(atRisk, "machine")}`, "warn"),
    claimed > 0 && tag(`someone else has ${count(claimed, "node")} in hand`, "warn"),
    byAction.evict && tag(count(total("evict"), "eviction")),
    byAction.wait && tag(`waits for ${number(total("wait"))}`, "busy"),
    byAction.blocked && tag(`blocked by ${number(total("blocked"))}`, "warn"),
  ];
}

/** It can list thousands of pods, which is too many to go through again at every key. */
function drawnOnce(preview) {
  if (!drawn.has(preview)) {
    drawn.set(preview, Object.assign(document.createElement("div"), { className: "outcome" }));
    render(drawn.get(preview), outcome(preview));
  }
  return drawn.get(preview);
}

/** Every node's effects come before any workload, so that a long list of pods buries no hold. */
function outcome({ nodes, changes }) {
  const alike = [...Map.groupBy(nodes, (each) => each.message)];
  const workloads = nodes.flatMap((each) => each.workloads);
  const effects = ([message, group]) =>
    h("p.effects", h("span.name", compress(group.map((each) => each.node))), `: ${message.replaceAll("; ", ";\n")}`);
  return [
    changes.map((change) => h("p", sentence(change))),
    alike.map(effects),
    !changes.length && !nodes.length && h("p", "Nothing would change."),
    workloadList(workloads, { withNodes: nodes.length > 1, planned: true }),
  ];
}
