// An operation, as the lists and the toasts show it.

import { h } from "../core/dom.js";
import { count, number, sentence } from "../core/format.js";
import { briefly } from "../core/hostlist.js";
import { prose } from "./commands.js";
import { icon } from "./widgets.js";

const MOST_STILL_HELD = 3;

export function operationTitle({ kind, nodes, pool, cluster, counts }) {
  const verb = kind === "sunk-scale" ? "Scale" : sentence(kind.replaceAll("-", " "));
  const change = counts ? ` from ${number(counts.old)} to ${count(counts.new, "node")}` : "";
  return `${verb} ${briefly(nodes) || pool || cluster}${change}`;
}

export const leftClosed = ({ still_held: held }) => Object.keys(held).length > 0;

/** Only a plain success gets a tick: not one that is still running, nor an uncordon that left a node closed. */
export function operationIcon(operation) {
  const { state } = operation;
  if (state === "succeeded" && leftClosed(operation)) return icon("cordoned", "still held");
  return icon(state === "running" ? "in_progress" : state, state);
}

export function progressBar({ state, progress: { done, total }, finished_at: finished }) {
  if (finished || !total) return null;
  const bar = h("progress", { class: state, max: total, value: done, "aria-label": "Progress" });
  return h(".progress", bar, h("span.muted", `${number(done)} of ${number(total)}`));
}

/** Its message. That of an operation on several nodes only sums up, so those that stay closed are added. */
export function outcome(operation) {
  const isOfOneNode = operation.nodes.length === 1;
  return [
    h("p", { class: isOfOneNode && leftClosed(operation) && "caution" }, prose(operation.message)),
    !isOfOneNode && stillHeld(operation),
  ];
}

function stillHeld({ still_held: held }) {
  const lines = Object.entries(held).map(([node, holds]) => `${node} is still held by ${holds.join(", ")}`);
  const more = lines.length - MOST_STILL_HELD;
  const shown = more > 0 ? [...lines.slice(0, MOST_STILL_HELD), `and ${number(more)} more`] : lines;
  return shown.map((line) => h("p.caution", line));
}
