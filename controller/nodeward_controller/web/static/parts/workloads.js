// Pods and jobs, with what a drain does about each.

import { h } from "../core/dom.js";
import { fullTime, number } from "../core/format.js";
import { prose } from "./commands.js";
import { tag } from "./widgets.js";

/** Those that need a person come first, so that a cut list never hides them. */
const ACTIONS = {
  blocked: ["blocks a drain", "warn"],
  wait: ["waited for", "busy"],
  evict: ["evictable", "idle"],
  stay: ["stays", "idle"],
};

const PLANNED = { ...ACTIONS, evict: ["would be evicted", "bad"] };

/** With `planned`, the drain is one that is about to be ordered. */
export function workloadList(workloads, { most = Infinity, withNodes = false, planned = false } = {}) {
  if (!workloads.length) return null;
  const rank = (workload) => Object.keys(ACTIONS).indexOf(workload.action);
  const shown = workloads.toSorted((a, b) => rank(a) - rank(b)).slice(0, most);
  return h(
    "ul.workloads",
    shown.map((workload) => item(workload, withNodes, planned ? PLANNED : ACTIONS)),
    workloads.length > most && h("li.muted", `and ${number(workloads.length - most)} more`),
  );
}

function item({ node, kind, name, action, reason, disruption_budgets: budgets, ends_at: end }, withNode, labels) {
  const notes = [
    withNode ? `${kind} on ${node}` : kind,
    reason,
    budgets.length && `disruption budget ${budgets.join(", ")}`,
    end && `ends by ${fullTime(end)}`,
  ];
  return h(
    "li",
    h(".grow", h("span.name", name), h("p.muted", prose(notes.filter(Boolean).join(" · ")))),
    tag(...(labels[action] ?? [action])),
  );
}
