// An operation, as the lists and the toasts show it.

import { h } from "../core/dom.js";
import { number, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { icon } from "./widgets.js";

const LONGEST_HOSTLIST = 48;
const MOST_STILL_HELD = 3;

export function operationTitle({ kind, nodes, pool, cluster }) {
  const hostlist = compress(nodes);
  const subject = hostlist.length > LONGEST_HOSTLIST && nodes.length > 1 ? `${number(nodes.length)} nodes` : hostlist;
  return `${sentence(kind.replaceAll("-", " "))} ${subject || pool || cluster}`;
}

/** A running operation is not a success yet, so it does not get a running node's tick. */
export const operationIcon = ({ state }) => icon(state === "running" ? "in_progress" : state, state);

export function progressBar({ state, progress: { done, total }, finished_at: finished }) {
  if (finished || !total) return null;
  const bar = h("progress", { class: state, max: total, value: done, "aria-label": "Progress" });
  return h(".progress", bar, h("span.muted", `${number(done)} of ${number(total)}`));
}

export function stillHeld({ still_held: held }) {
  const lines = Object.entries(held).map(([node, holds]) => `${node} is still held by ${holds.join(", ")}`);
  if (lines.length > MOST_STILL_HELD)
    lines.splice(MOST_STILL_HELD, Infinity, `and ${lines.length - MOST_STILL_HELD} more`);
  return lines.map((line) => h("p.caution", line));
}
