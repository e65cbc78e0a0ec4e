// How one series' results are spread, beside the usual value and the limit.

import { h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { figure, isBad } from "./measurements.js";
import { empty, panel } from "./widgets.js";

const BINS = 40;

export function distributionPanel({ name, unit, baselines, runs }) {
  const measured = runs.filter((each) => each.value !== null);
  const noun = runs[0].nodes.length === 2 ? "pair" : runs[0].device ? "device" : "result";
  const title = ["Distribution", h("span.figure", `${count(measured.length, noun)}${name && ` · ${name}`}`)];
  const lines = baselines
    .flatMap(({ usual, limit }) => Object.entries({ usual, limit }))
    .filter(([, at]) => at !== null);
  const content = measured.length ? histogram(measured, lines, unit, noun) : empty("This test gave no figures.");
  return panel(title, { name: "Distribution" }, content);
}

function histogram(measured, lines, unit, noun) {
  const values = [...measured.map((each) => each.value), ...lines.map(([, at]) => at)].sort((a, b) => a - b);
  const margin = (values.at(-1) - values[0]) * 0.06 || Math.abs(values[0]) * 0.05 || 1;
  const [low, high] = [values[0] - margin, values.at(-1) + margin];
  const across = (value) => (value - low) / (high - low);
  const bins = [...Map.groupBy(measured, (each) => Math.floor(across(each.value) * BINS))].sort(([a], [b]) => a - b);
  const tallest = Math.max(...bins.map(([, runs]) => runs.length));
  const bar = ([index, runs]) => {
    const [from, to] = [index, index + 1].map((edge) => low + (edge / BINS) * (high - low));
    const nodes = compress([...new Set(runs.flatMap((each) => each.nodes))]);
    const label = `${figure(from)} to ${figure(to, unit)}: ${count(runs.length, noun)} of ${nodes}`;
    const vars = { across: index / BINS, width: 1 / BINS, height: runs.length / tallest };
    return h("li", { key: index, class: runs.some(isBad) ? "warn" : "good", vars, title: label, "aria-label": label });
  };
  const line = ([kind, at]) =>
    h(
      ".histogram-line",
      { class: `${kind} ${across(at) < 0.3 ? "near-start" : ""}`, vars: { across: across(at) } },
      h("span", `${kind} ${figure(at)}`),
    );
  const tick = (value) => h("span", { vars: { across: across(value) } }, figure(value, unit));
  return h(
    ".chart.histogram",
    h(".chart-y", h("span", number(tallest)), h("span", "0")),
    h(".chart-plot", h("ul", bins.map(bar)), lines.map(line)),
    h(".chart-x", ticks(low, high).map(tick)),
  );
}

/** Up to four round values, away from the ends. */
function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => (high - low) / each <= 4.5);
  const values = Array.from({ length: 6 }, (_, index) => (Math.ceil(low / step) + index) * step);
  return values.filter((value) => Math.min(value - low, high - value) > (high - low) * 0.04);
}
