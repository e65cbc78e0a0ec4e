// Maintenance that has a set time: planned drains and rolls, and what platforms announce.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { fullTime, sentence } from "../core/format.js";
import { briefly } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { icon, panel } from "./widgets.js";

const MOST_PLANS = 8;

export function plansPanel(cluster) {
  return maintenancePanel(read(path`clusters/${cluster.name}/plans`).data?.items ?? []);
}

/** Of the cluster, or of one node, whose entries have no `nodes`. */
export function maintenancePanel(plans) {
  const aside = plans.length > MOST_PLANS && h("span.muted", `The next ${MOST_PLANS} of ${plans.length}`);
  return plans.length > 0 && panel("Planned maintenance", { aside }, h("ul.rows", plans.slice(0, MOST_PLANS).map(row)));
}

function row({ id, kind, nodes = [], at, until, by, reason, state }) {
  const subject = briefly(nodes);
  const title = `${kind === "platform" ? "Platform maintenance" : sentence(kind)}${subject && ` of ${subject}`}`;
  const times = [at, until].filter(Boolean).map(fullTime).join(" until ") || "No time is given";
  return h(
    "li",
    icon(state === "blocked" ? "blocked" : "cordoned"),
    h(
      ".grow",
      id ? h("a.title", { href: href({ page: "operations", operation: id }) }, title) : h("strong", title),
      h("p", times),
      h("p.muted.small", [state, by, reason].filter(Boolean).join(" · ")),
    ),
  );
}
