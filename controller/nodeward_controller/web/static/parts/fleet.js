// Every node of a cluster, and the panel with their map.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { naturally } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { FleetMap } from "../map/fleet-map.js";
import { isHidden, stateOf } from "./looks.js";
import { empty, icon, panel } from "./widgets.js";

const LEGEND = {
  running: "running",
  warn: "warns",
  muted: "muted finding",
  unknown: "health unknown",
  not_ready: "not ready",
  cordoned: "cordoned",
  provisioning: "provisioning",
  deleting: "deleting",
};

const map = new FleetMap();
let latest = {};

/** The nodes in order of name. It is the same array until they change, which tells the map not to paint. */
export function readFleet(cluster) {
  const { data, error } = read(path`clusters/${cluster.name}/map`);
  const muted = new Map(cluster.mutes.length ? readMuted(cluster) : []);
  const key = [...muted.keys()].join();
  if (data !== latest.data || key !== latest.key) {
    const nodes = data?.nodes.map(unpack).sort((a, b) => naturally(a.name, b.name));
    for (const node of nodes ?? []) if (muted.has(node.name)) node.checks = muted.get(node.name);
    latest = { data, key, nodes };
  }
  return { data: latest.nodes, error };
}

/** The map's rows have no checks, so those of the nodes that only a mute keeps `ok` are read apart. */
function* readMuted(cluster) {
  let cursor;
  do {
    const query = { status: "running", health: "ok", search: "muted", cursor };
    const page = read(withQuery(path`clusters/${cluster.name}/nodes`, query), cursor && { every: 30 }).data;
    for (const { name, checks } of page?.items ?? []) if (checks.some(isHidden)) yield [name, checks];
    cursor = page?.next;
  } while (cursor);
}

const unpack = ([name, pool, status, health, held, rack, agent]) => ({ name, pool, status, health, held, rack, agent });

export function fleetPanel(nodes, options) {
  const present = new Set(nodes.map(stateOf));
  const entries = Object.entries(LEGEND).filter(([state]) => present.has(state));
  const aside = h(
    "ul.legend",
    { "aria-label": "Legend" },
    entries.map(([state, text]) => h("li", icon(state), text)),
  );
  return panel("Fleet", { aside }, nodes.length ? map.show(nodes, options) : empty("No node has joined or reported."));
}
