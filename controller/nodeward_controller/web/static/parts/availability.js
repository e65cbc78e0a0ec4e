// The share of nodes that were running, over time.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { clockTime, day, number, percent, sum, words } from "../core/format.js";
import { read } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { empty, loaded, panel } from "./widgets.js";

export const RANGES = { "1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400, "90d": 90 * 86400 };

const FLOORS = [0.99, 0.98, 0.96, 0.9, 0.8, 0.5, 0];
const MINUTE = 60_000;
const TICK_MINUTES = [1, 2, 5, 15, 30, 60, 180, 360, ...[1, 2, 7, 21].map((days) => days * 1440)];
const MOST_TICKS = 5;

/** The time that the pointer or the keyboard is on. */
let cursor;

export function availabilityPanel(cluster, range, { aside, withMean = true } = {}) {
  const reading = readHistory(cluster, RANGES[range]);
  const steps = reading.data ? stepsOf(reading) : [];
  const weight = (step) => step.seconds * step.nodes;
  const mean = sum(steps.map((step) => step.share * weight(step))) / sum(steps.map(weight));
  const figure = withMean && steps.length > 0 && h("span.figure", `${percent(mean)} of node time running`);
  const view = () => (steps.length ? chart(steps) : empty("There is no history yet."));
  return panel(["Availability", figure], { name: "Availability", aside }, loaded(reading, view));
}

/** A short history is read again over the least range that holds it, since that comes in finer steps. */
function readHistory(cluster, seconds) {
  const over = (since) => read(path`clusters/${cluster.name}/availability?since=${since}`, { every: 20, soonest: 5 });
  const asked = over(seconds);
  const age = (Date.now() - Date.parse(asked.data?.points[0]?.time)) / 1000;
  const least = Object.values(RANGES).find((each) => age <= each && each < seconds);
  return least && over(least).data ? over(least) : asked;
}

function stepsOf({ data: { points, step_seconds: length }, receivedAt }) {
  const steps = points.map(({ time, seconds, counts }, at) => {
    const [start, seen, nodes] = [Date.parse(time), seconds * 1000, sum(Object.values(counts))];
    // The last step is still under way, and the cluster may have begun in the middle of the first.
    const to = at < points.length - 1 ? start + length * 1000 : clamp(receivedAt, start + seen, start + length * 1000);
    const from = at > 0 ? start : Math.max(start, to - seen);
    return { time, from, to, seconds, counts, nodes, share: counts.running / nodes };
  });
  return steps.filter((step) => step.nodes && step.seconds);
}

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** It spans the history that there is, which on a new controller is less than the range. */
function chart(steps) {
  const [start, end] = [steps[0].from, steps.at(-1).to];
  const floor = FLOORS.find((each) => steps.every((step) => step.share >= each));
  const x = (time) => (time - start) / (end - start);
  const y = (share) => (1 - share) / (1 - floor);
  const stretches = unbroken(steps).map((stretch) => ({
    line: stretch.map((step) => `${x(step.from)},${y(step.share)} ${x(step.to)},${y(step.share)}`).join(" "),
    base: `${x(stretch.at(-1).to)},1 ${x(stretch[0].from)},1`,
  }));
  const chosen = steps.find((step) => step.time === cursor);
  const across = chosen && x((chosen.from + chosen.to) / 2);
  const plot = h(
    "svg.plot",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    h("path.grid", { d: "M0 0H1M0 .5H1M0 1H1" }),
    h("path.area", { d: stretches.map(({ line, base }) => `M${line} ${base}Z`).join("") }),
    h("path.line", { d: stretches.map(({ line }) => `M${line}`).join("") }),
    chosen && h("path.rule", { d: `M${across} 0V1` }),
  );
  return h(
    ".chart",
    h(
      ".chart-y",
      [1, (1 + floor) / 2, floor].map((share) => h("span", percent(share))),
    ),
    h(
      ".chart-plot",
      controls(steps, chosen),
      plot,
      h(".chart-card", { role: "status", vars: { across: across ?? 0 } }, chosen && card(chosen)),
    ),
    h(
      ".chart-x",
      ticks(start, end).map(([time, text]) => h("span", { vars: { across: x(time) } }, text)),
    ),
  );
}

/** A few round local times, with their labels. */
function ticks(start, end) {
  const minutes = TICK_MINUTES.find((each) => (end - start) / (each * MINUTE) <= MOST_TICKS) ?? TICK_MINUTES.at(-1);
  const [step, offset] = [minutes * MINUTE, new Date(end).getTimezoneOffset() * MINUTE];
  const first = Math.ceil((start - offset) / step) * step + offset;
  const times = Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, index) => first + index * step);
  if (!times.length) times.push(start); // the history is less than a minute long
  // A day is named an hour in, as summer time may have moved its start.
  return times.map((time) => [time, minutes < 1440 ? clockTime(time) : day(time + 60 * MINUTE)]);
}

/** When no controller ran, the line breaks rather than guess. */
function unbroken(steps) {
  const stretches = [];
  for (const step of steps) {
    if (stretches.at(-1)?.at(-1).to === step.from) stretches.at(-1).push(step);
    else stretches.push([step]);
  }
  return stretches;
}

function controls(steps, chosen) {
  const choose = (step) => {
    cursor = step?.time;
    redraw();
  };
  const point = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const time = steps[0].from + ((clientX - left) / width) * (steps.at(-1).to - steps[0].from);
    choose(steps.find((step) => step.from <= time && time <= step.to));
  };
  const press = ({ key }) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (move) choose(chosen ? (steps[steps.indexOf(chosen) + move] ?? chosen) : steps.at(-1));
  };
  const lowest = percent(Math.min(...steps.map((step) => step.share)));
  return {
    tabindex: 0,
    role: "application",
    "aria-label": `Availability over time, at its lowest ${lowest}. The left and right arrows step through it.`,
    onpointermove: point,
    onpointerleave: () => choose(undefined),
    onblur: () => choose(undefined),
    onkeydown: press,
  };
}

function card({ from, share, counts }) {
  const parts = Object.entries(counts).filter(([, nodes]) => nodes);
  return [
    h("p", h("strong", percent(share)), h("span.muted", ` · ${day(from)}, ${clockTime(from)}`)),
    h("p", parts.map(([status, nodes]) => `${number(nodes, 2)} ${words(status)}`).join(" · ")),
  ];
}
