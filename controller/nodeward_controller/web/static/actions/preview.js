// A dry run, as the dialog shows it.

import { h } from "../core/dom.js";
import { count, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { complaint } from "../parts/widgets.js";
import { workloadList } from "../parts/workloads.js";

export function previewView({ data, error }, retry) {
  return h(
    "section.preview",
    { "aria-label": "Dry run", "aria-live": "polite" },
    h("h3", "Dry run", data && h("span.muted", extent(data))),
    data && outcome(data),
    error && [complaint(error.message), h("button.button.small", { type: "button", onclick: retry }, "Try again")],
    !data && !error && h("p.muted", "Asking the controller…"),
  );
}

function extent({ nodes }) {
  const evictions = nodes.flatMap((each) => each.workloads).filter((each) => each.action === "evict").length;
  return [
    nodes.length > 1 && ` · ${count(nodes.length, "node")}`,
    evictions > 0 && ` · ${count(evictions, "eviction")}`,
  ];
}

function outcome({ nodes, changes }) {
  const alike = [...Map.groupBy(nodes, (each) => each.message)];
  const workloads = nodes.flatMap((each) => each.workloads);
  return [
    changes.map((change) => h("p", sentence(change))),
    alike.map(([message, group]) => h("p", h("span.name", compress(group.map((each) => each.node))), `: ${message}`)),
    !changes.length && !nodes.length && h("p", "Nothing would change."),
    workloadList(workloads, { most: 12, withNodes: nodes.length > 1 }),
  ];
}
