// Every node of a cluster, and the panel with their map.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { naturally } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { FleetMap } from "../map/fleet-map.js";
import { stateOf } from "./looks.js";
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
  if (data !== latest.data) {
    const muted = new Set(data?.muted);
    const nodes = data?.nodes.map((row) => ({ ...unpack(row), muted: muted.has(row[0]) }));
    latest = { data, nodes: nodes?.sort((a, b) => naturally(a.name, b.name)) };
  }
  return { data: latest.nodes, error };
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
