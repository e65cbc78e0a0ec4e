// One series as a table of cells: each pair of nodes, or each node's devices. A bad cell has a mark and a colour.

import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { naturally } from "../core/hostlist.js";
import { deviceName, figure, isBad } from "./measurements.js";
import { nodeLink, panel } from "./widgets.js";

const MOST_NODES = 40;
const MOST_COLUMNS_WITH_FIGURES = 18;
const MARKS = { slow: "!", fail: "×", unknown: "?" };
const PALEST_AT = 0.15; // below the best

export function heatMapPanel(series, paths) {
  const ofPairs = series.runs.some((each) => each.nodes.length === 2);
  const runs = series.runs.filter((each) => each.nodes.length === (ofPairs ? 2 : 1));
  if (!runs.length) return null;
  const all = [...new Set(runs.toSorted((a, b) => isBad(b) - isBad(a)).flatMap((each) => each.nodes))];
  const nodes = inOrder(all.slice(0, MOST_NODES), paths);
  const grid = ofPairs ? pairs(nodes, runs) : devices(runs);
  const roomy = grid.columns.length <= MOST_COLUMNS_WITH_FIGURES;
  const upright = !roomy || grid.columns.some((column) => grid.title(column).length > 8);
  const cell = painter(series, roomy);
  const header = (column) =>
    h("div", { role: "columnheader" }, h("span", { class: upright && "upright" }, grid.title(column)));
  const row = (node) =>
    h(
      "div",
      { key: node, role: "row" },
      h("div", { role: "rowheader" }, nodeLink(node)),
      grid.columns.map((column) => cell(grid.at(node, column))),
    );
  const part =
    all.length > nodes.length && `${nodes.length} of ${count(all.length, "node")}, those with a bad run first`;
  const note = [series.unit, ofPairs && "from row to column", part].filter(Boolean).join(" · ");
  const legend = Object.entries(MARKS).map(([status, mark]) =>
    h("li", h("span.heat-cell", { class: status }, mark), status),
  );
  return panel(
    ["Heat map", h("span.figure", note)],
    { name: "Heat map", aside: h("ul.legend", { "aria-label": "Legend" }, legend) },
    h(
      ".heat-map",
      { class: roomy && "roomy", tabindex: 0 },
      h(
        "div",
        { role: "table", "aria-label": "Heat map" },
        h("div", { role: "row" }, h("div", { role: "cell" }), grid.columns.map(header)),
        nodes.map(row),
      ),
    ),
  );
}

/** The ends of the widest path stand together, so that it shows as a block. */
function inOrder(nodes, paths) {
  const [one = [], other = []] = paths[0]?.between ?? [];
  const place = (node) => (one.includes(node) ? 0 : other.includes(node) ? 1 : 2);
  return nodes.toSorted((a, b) => place(a) - place(b) || naturally(a, b));
}

function pairs(nodes, runs) {
  const found = Map.groupBy(runs, (each) => each.nodes.join(" "));
  const at = (row, column) => worst(found.get(`${row} ${column}`) ?? found.get(`${column} ${row}`));
  return { columns: nodes, title: (node) => node, at };
}

function devices(runs) {
  const found = Map.groupBy(runs, (each) => `${each.nodes} ${each.device ?? ""}`);
  const columns = [...new Set(runs.map((each) => each.device ?? ""))].sort(naturally).slice(0, MOST_NODES);
  return {
    columns,
    title: (device) => deviceName(device) || "Node",
    at: (node, device) => worst(found.get(`${node} ${device}`)),
  };
}

const worst = (runs) => runs?.find(isBad) ?? runs?.[0];

/** A good cell is the paler, the further it is from the best. */
function painter({ runs, unit, lowerIsBetter }, roomy) {
  const values = runs
    .map((each) => each.value)
    .filter((value) => value !== null)
    .sort((a, b) => a - b);
  const best = values.at(lowerIsBetter ? 0 : -1);
  return (run) => {
    if (!run) return h(".heat-cell", { role: "cell" });
    const { nodes, device, status, value, message } = run;
    const subject = [nodes.join(" to "), device && deviceName(device)].filter(Boolean).join(", ");
    const label = `${subject}: ${[status, value !== null && figure(value, unit), message].filter(Boolean).join(", ")}`;
    const strength = value === null ? 1 : Math.max(0, 1 - (Math.abs((value - best) / best) || 0) / PALEST_AT);
    const text = [roomy && value !== null && figure(value, "", 3), MARKS[status]].filter(Boolean).join(" ");
    return h(
      ".heat-cell",
      { role: "cell", class: status, vars: { strength }, title: label, "aria-label": label },
      text,
    );
  };
}
