// An operation, as the lists and the toasts show it.

import { cancelButton } from "../actions/orders.js";
import { h } from "../core/dom.js";
import { duration, number, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { href } from "../core/route.js";
import { icon, prose, when } from "./widgets.js";
import { workloadList } from "./workloads.js";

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

export function operationList(operations, { blockers = 3 } = {}) {
  return h(
    "ul.rows",
    operations.map((operation) => operationRow(operation, blockers)),
  );
}

function operationRow(operation, blockers) {
  const { id, state, actor, reason, created_at: began, finished_at: finished, nodes } = operation;
  const title = operationTitle(operation);
  const took = finished && ` · took ${duration((new Date(finished) - new Date(began)) / 1000)}`;
  return h(
    "li",
    { key: id },
    operationIcon(operation),
    h(
      ".grow",
      h(
        ".spread",
        h(
          ".grow",
          h("a.title", { href: href({ page: "operations", operation: id }) }, title),
          h("p.muted.small", `${state} · ${actor} · `, when(began), took, reason && ` · “${reason}”`),
        ),
        cancelButton(operation, title),
      ),
      h("p", prose(operation.message)),
      stillHeld(operation),
      progressBar(operation),
      !finished &&
        blockers > 0 &&
        workloadList(operation.waiting_for, { most: blockers, withNodes: nodes.length !== 1 }),
    ),
  );
}
