// Reliability over a period: how often nodes broke, and how soon they were found and back.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, fixed, number, percent } from "../core/format.js";
import { read } from "../core/live.js";
import { availabilityPanel, RANGES } from "../parts/availability.js";
import { serialLink } from "../parts/incidents.js";
import { choice, empty, loaded, nodeLink, nodeLinks, panel, readAt, table, tag } from "../parts/widgets.js";

const PERIODS = ["24h", "7d", "30d", "90d"];

const orDash = (value, format) => (value === null ? "–" : format(value));
const availability = (it) => orDash(it.availability, (share) => percent(share, fixed));
const time = (seconds) =>
  orDash(seconds, (each) => (each > 0 && each < 1 ? `${fixed(each * 1000, 0)}ms` : duration(each)));

/** Each is a heading, the figure, and a note on it. */
const FIGURES = [
  ["Availability", availability, (it) => `of ${fixed(it.node_days, 2)} node-days`],
  ["Faults", (it) => number(it.faults), (it) => `${number(it.needed_person)} needed a person`],
  ["Fault rate", (it) => orDash(it.faults_per_1000_node_days, (rate) => fixed(rate, 1)), () => "per 1,000 node-days"],
  ["Time to detect", (it) => time(it.time_to_detect.median), (it) => `median · p95 ${time(it.time_to_detect.p95)}`],
  ["Time to repair", (it) => time(it.time_to_repair.median), (it) => `median · p95 ${time(it.time_to_repair.p95)}`],
];

const hours = (amount) => fixed(amount, 2);

const COSTS = [
  ["GPU-hours lost to faults", (it) => hours(it.unplanned_gpu_hours), () => "from the first sign to the return"],
  ["GPU-hours lost to plans", (it) => hours(it.planned_gpu_hours), () => "under holds and claims"],
  ["Jobs interrupted", (it) => number(it.jobs_interrupted), (it) => `of ${number(it.jobs_hit)} on faulty nodes`],
];

export function reportPage(cluster, place) {
  const period = PERIODS.includes(place.range) ? place.range : "7d";
  const report = read(path`clusters/${cluster.name}/report?since=${RANGES[period]}`, { every: 60, soonest: 5 });
  const tiles = (label, figures, { total, previous }) => {
    const tile = ([heading, figure, note]) =>
      h(
        ".tile",
        h("span", heading),
        h("strong", figure(total)),
        h("span", note(total)),
        previous && h("span", `${figure(previous)} in the ${period} before`),
      );
    return h("section.panel.tiles", { key: label, "aria-label": label }, figures.map(tile));
  };
  const view = (found) => {
    const { losses, worst_nodes: nodes, worst_gpus: gpus } = found.total;
    return [
      tiles("Whole cluster", FIGURES, found),
      availabilityPanel(cluster, period, { withMean: false }),
      tiles("Costs", COSTS, found),
      losses.length > 0 && panel("GPU-hours by cause", {}, byCause(losses)),
      found.pools.length > 0 && panel("By pool", {}, byPool(found.pools)),
      panel("Worst nodes", {}, nodes.length ? worst(nodes) : empty("No node has had a fault.")),
      gpus.length > 0 && panel("Worst GPUs", {}, worstGpus(gpus)),
    ];
  };
  const aside = h(".buttons", readAt(report), choice("Period", "range", PERIODS, period));
  return [h(".spread", h("h1", "Report"), aside), loaded(report, view)];
}

function byCause(losses) {
  const columns = [
    ["Cause", (it) => h("strong", it.cause), "lead"],
    ["Kind", (it) => (it.planned ? "planned" : "unplanned")],
    ["Faults", (it) => (it.planned ? "–" : number(it.faults)), "number"],
    ["GPU-hours", (it) => hours(it.gpu_hours), "number"],
  ];
  return table(columns, losses, (it) => `${it.planned} ${it.cause}`);
}

function worstGpus(gpus) {
  const columns = [
    ["Serial", (it) => serialLink(it.serial), "lead"],
    ["Faults", (it) => number(it.faults), "number"],
    ["In", (it) => nodeLinks(it.nodes)],
    ["Causes", (it) => it.causes.map((cause) => tag(cause)), "wide"],
  ];
  return table(columns, gpus, (it) => it.serial);
}

function byPool(pools) {
  const figures = FIGURES.map(([heading, figure]) => [heading, figure, "number"]);
  const person = ["Needed a person", (it) => number(it.needed_person), "number"];
  return table([["Pool", (it) => h("strong", it.pool), "lead"], ...figures, person], pools, (it) => it.pool);
}

function worst(nodes) {
  const columns = [
    ["Node", (it) => [nodeLink(it.node), it.gone && [" ", tag("gone")]], "lead"],
    ["Pool", (it) => it.pool],
    ["Faults", (it) => number(it.faults), "number"],
    ["Out for", (it) => duration(it.out_seconds), "number"],
    ["Checks", (it) => it.checks.map((check) => tag(check)), "wide"],
  ];
  return table(columns, nodes, (it) => it.node);
}
