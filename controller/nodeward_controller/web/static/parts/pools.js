// A cluster's pools.

import { scaleButton } from "../actions/orders.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, sentence } from "../core/format.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { prose } from "./commands.js";
import { badge, empty, loaded, panel, statusBar, table } from "./widgets.js";

export function poolsPanel(cluster) {
  const columns = [
    ["Pool", name, "lead"],
    ["Status", (pool) => badge(pool.status)],
    ["Nodes", size, "number"],
    ["Running", (pool) => number(pool.counts.running), "number"],
    ["By status", (pool) => [statusBar(pool.counts), h("p.muted.small", prose(sentence(pool.status_message)))], "wide"],
    ["", (pool) => scaleButton(cluster, pool), "end"],
  ];
  const view = ({ items }) => (items.length ? table(columns, items, (pool) => pool.name) : empty("There is no pool."));
  return panel("Pools", {}, loaded(read(path`clusters/${cluster.name}/pools`), view));
}

function name(pool) {
  const notes = [pool.instance_type, pool.control_plane && "control plane"].filter(Boolean).join(" · ");
  return [h("a.title", { href: href({ page: "nodes", pool: pool.name }) }, pool.name), h("p.muted.small", notes)];
}

function size({ actual_node_count: actual, node_count: wanted }) {
  return actual === wanted ? number(actual) : `${number(actual)} → ${number(wanted)}`;
}
