// Incidents in a list, and the links that lead to one.

import { h } from "../core/dom.js";
import { count, duration } from "../core/format.js";
import { href } from "../core/route.js";
import { badge, empty, nodeLink, table, when } from "./widgets.js";

const OUTCOMES = { open: "fail", returned: "ok" };

export const incidentHref = (incident) => href({ page: "incidents", incident });

export const serialLink = (serial) => h("a.name", { href: href({ page: "incidents", serial }) }, serial);

export const outcomeBadge = ({ outcome }) => badge(OUTCOMES[outcome] ?? "skipped", outcome);

export const lasted = ({ began_at: began, ended_at: ended }) =>
  duration(((ended ? new Date(ended) : Date.now()) - new Date(began)) / 1000);

function whomItHit({ workloads, workloads_unknown: unknown }) {
  if (workloads.length === 1) return workloads[0].id;
  return workloads.length ? count(workloads.length, "workload") : unknown ? "not known" : "nothing";
}

export function incidentList(incidents, none, { withNode = true } = {}) {
  const columns = [
    ["Incident", (it) => h("a", { href: incidentHref(it.id) }, h("strong", `#${it.id}`), ` ${it.category}`), "lead"],
    withNode && ["Node", (it) => nodeLink(it.node)],
    ["Began", (it) => when(it.began_at)],
    ["Outcome", outcomeBadge],
    ["Lasted", lasted, "number"],
    ["Hit", whomItHit],
    withNode && ["Cause", (it) => it.cause, "wide"],
  ];
  return incidents.length ? table(columns.filter(Boolean), incidents, (it) => it.id) : empty(none);
}
