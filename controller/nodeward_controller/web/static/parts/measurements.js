// A test's measurements, as its charts need them.

import { naturally } from "../core/hostlist.js";

const GRAVEST_FIRST = ["fail", "slow", "unknown", "ok"];
const BEST_FIRST = ["ok", "slow", "fail", "unknown"];

export const isBad = ({ status }) => status === "slow" || status === "fail";

export const gravestFirst = (a, b) =>
  GRAVEST_FIRST.indexOf(a.status) - GRAVEST_FIRST.indexOf(b.status) || naturally(a.name, b.name);

export function figure(value, unit = "", digits = 4) {
  const precision =
    Math.abs(value) >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return `${value.toLocaleString("en-US", precision)} ${unit}`.trim();
}

const known = new WeakMap();

/** Each has, in `runs`, the one run that counts for each node, device or pair: its best, as the judge has it. */
export function seriesOf(results) {
  if (!known.has(results)) {
    const grouped = [...Map.groupBy(results.measurements, (each) => each.series)];
    known.set(
      results,
      grouped.map(([name, measurements]) => series(name, measurements, results.baselines)),
    );
  }
  return known.get(results);
}

function series(name, measurements, allBaselines) {
  const baselines = allBaselines.filter((each) => each.series === name);
  const lowerIsBetter = [...baselines, ...measurements].some((each) => each.lower_is_better);
  const bestFirst = (a, b) =>
    b.conclusive - a.conclusive ||
    BEST_FIRST.indexOf(a.status) - BEST_FIRST.indexOf(b.status) ||
    (lowerIsBetter ? a.value - b.value : b.value - a.value);
  const repeats = Map.groupBy(measurements, (each) => JSON.stringify([each.nodes, each.device]));
  const runs = [...repeats.values()].map((each) => each.toSorted(bestFirst)[0]);
  const unit = runs.find((each) => each.unit)?.unit ?? "";
  return { name, unit, lowerIsBetter, baselines, runs, isBad: runs.some(isBad) };
}

export const deviceName = (device) => (/^\d+$/.test(device) ? `GPU ${device}` : device);
