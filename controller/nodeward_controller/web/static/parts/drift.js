// Where nodes differ from their like nodes. Nodes that differ in the same way share a row.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { briefly, compress } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { aimed } from "./commands.js";
import { panel, readAt, table } from "./widgets.js";

const MOST_ROWS = 20;

const keyOf = ({ group, key, value }) => JSON.stringify([group, key, value]);

/** Each read compares the whole fleet, so events do not hasten it. */
export function driftPanel(cluster, node) {
  const reading = read(withQuery(path`clusters/${cluster.name}/drift`, { nodes: node }), { every: 60 });
  const page = reading.data;
  const groups = [...Map.groupBy(page?.items ?? [], keyOf).values()].sort((a, b) => a.length - b.length);
  const columns = [
    !node && ["Nodes", nodes, "lead"],
    ["Of", ([it]) => it.key],
    ["Has", ([it]) => it.value],
    ["Usual", ([it]) => `${it.usual} on ${count(it.usual_nodes, "node")}`, "wide"],
  ];
  const isCut = page?.next || groups.length > MOST_ROWS;
  return (
    groups.length > 0 &&
    panel(
      "Drift",
      { aside: [isCut && h("span.muted", "For all of it, run ", h("code", aimed("nodeward drift"))), readAt(reading)] },
      table(columns.filter(Boolean), groups.slice(0, MOST_ROWS), ([it]) => keyOf(it)),
    )
  );
}

function nodes(group) {
  const [{ node, value_nodes: total }] = group;
  if (total > group.length) return count(total, "node");
  const names = group.map((each) => each.node);
  const place = total === 1 ? { page: "node", node } : { page: "nodes", q: compress(names) };
  return h("a", { href: href(place) }, briefly(names));
}
