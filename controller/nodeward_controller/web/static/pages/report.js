// Reliability over a period: how often nodes broke, and how soon they were found and back.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, number, percent } from "../core/format.js";
import { read } from "../core/live.js";
import { availabilityPanel, RANGES } from "../parts/availability.js";
import { choice, empty, loaded, nodeLink, panel, table, tag } from "../parts/widgets.js";

const PERIODS = ["24h", "7d", "30d", "90d"];

const orDash = (value, format) => (value === null ? "–" : format(value));
const time = (seconds) => orDash(seconds, (each) => (each < 10 ? `${number(each, 1)}s` : duration(each)));

/** Each is a heading, the figure, and a note on it. */
const FIGURES = [
  ["Availability", (it) => orDash(it.availability, percent), (it) => `of ${number(it.node_days, 2)} node-days`],
  ["Faults", (it) => number(it.faults), (it) => `${number(it.needed_person)} needed a person`],
  ["Fault rate", (it) => orDash(it.faults_per_1000_node_days, (rate) => number(rate, 1)), () => "per 1,000 node-days"],
  ["Time to detect", (it) => time(it.time_to_detect.median), (it) => `median · p95 ${time(it.time_to_detect.p95)}`],
  ["Time to repair", (it) => time(it.time_to_repair.median), (it) => `median · p95 ${time(it.time_to_repair.p95)}`],
];

export function reportPage(cluster, place) {
  const period = PERIODS.includes(place.range) ? place.range : "7d";
  const report = read(path`clusters/${cluster.name}/report?since=${RANGES[period]}`, { every: 60 });
  const tile =
    (total) =>
    ([heading, figure, note]) =>
      h(".tile", h("span", heading), h("strong", figure(total)), h("span", note(total)));
  return [
    h(".spread", h("h1", "Report"), choice("Period", "range", PERIODS, period)),
    loaded(report, ({ total, pools }) => [
      h("section.panel.tiles", { "aria-label": "Whole cluster" }, FIGURES.map(tile(total))),
      availabilityPanel(cluster, period, { withMean: false }),
      panel("By pool", {}, byPool(pools)),
      panel("Worst nodes", {}, total.worst_nodes.length ? worst(total.worst_nodes) : empty("No node has had a fault.")),
    ]),
  ];
}

function byPool(pools) {
  const figures = FIGURES.map(([heading, figure]) => [heading, figure, "number"]);
  const person = ["Needed a person", (it) => number(it.needed_person), "number"];
  return table([["Pool", (it) => h("strong", it.pool), "lead"], ...figures, person], pools, (it) => it.pool);
}

function worst(nodes) {
  const columns = [
    ["Node", (it) => nodeLink(it.node), "lead"],
    ["Pool", (it) => it.pool],
    ["Faults", (it) => number(it.faults), "number"],
    ["Out for", (it) => duration(it.out_seconds), "number"],
    ["Checks", (it) => it.checks.map((check) => tag(check)), "wide"],
  ];
  return table(columns, nodes, (it) => it.node);
}
