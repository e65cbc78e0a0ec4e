// An active test: each node's latest result, or all that one operation measured.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { amend, href } from "../core/route.js";
import { advice } from "../parts/commands.js";
import { distributionPanel } from "../parts/distribution.js";
import { heatMapPanel } from "../parts/heat-map.js";
import { figure, gravestFirst, seriesOf } from "../parts/measurements.js";
import { backLink, badge, empty, icon, loaded, nodeLink, panel, table, when } from "../parts/widgets.js";

const MOST_ROWS = 100;
const MOST_PATHS = 10;

export function testsPage(cluster, place) {
  if (place.operation) {
    const back = backLink("Its operation", { page: "operations", operation: place.operation });
    const reading = read(path`operations/${place.operation}/test-results`, { every: 60, soonest: 5 });
    return [back, loaded(reading, (results) => [h("h1", `Test ${results.test}`), view(results, place)])];
  }
  return loaded(read(path`clusters/${cluster.name}/tests`), ({ items }) => {
    const newest = items.toSorted((a, b) => (b.last_run_at ?? "").localeCompare(a.last_run_at ?? ""))[0];
    const test = place.test ?? newest?.name;
    if (!test) return [h("h1", "Tests"), nothingYet()];
    const query = { pool: place.pool, cursor: place.cursor };
    const reading = read(withQuery(path`clusters/${cluster.name}/tests/${test}/results`, query), { every: 10 });
    const go = (name) => amend({ test: name, series: undefined, cursor: undefined });
    const names = [...new Set([...items.map((each) => each.name), test])];
    return [
      h(".spread", h("h1", "Tests"), chooser("Test", names, test, go)),
      loaded(reading, (results) => [
        results.nodes.length ? view(results, place) : nothingYet(),
        further(results, place),
      ]),
    ];
  });
}

function view(results, place) {
  const all = seriesOf(results);
  const series = all.find((each) => each.name === place.series) ?? all.find((each) => each.isBad) ?? all[0];
  const names = all.map((each) => each.name);
  return [
    verdict(results),
    all.length > 1 && chooser("Series", names, series.name, (name) => amend({ series: name })),
    series && h(".test-charts", distributionPanel(series), heatMapPanel(series, results.paths)),
    nodesPanel(results),
  ];
}

function chooser(label, names, chosen, go) {
  const options = names.map((name) => h("option", { key: name, value: name }, name || "unnamed"));
  const select = h("select", { value: chosen, onchange: (event) => go(event.target.value) }, options);
  return h("label.chooser", h("span.muted", label), select);
}

/** The page cannot know which nodes offer which test, so any command that named them might be refused. */
function nothingYet() {
  const step = advice("Tests are defined in the agents' config. To see how to run one: nodeward test run --help");
  return panel("No results", {}, empty("No node here has been tested."), h(".test-advice", step));
}

function verdict({ verdict: state, message, paths }) {
  const side = (nodes) => h("a.name", { href: href({ page: "nodes", q: compress(nodes) }) }, compress(nodes));
  const row = ({ between: [one, other], message: why }) =>
    h("li", h("p", "Between ", side(one), " and ", side(other)), h("p.muted", sentence(why)));
  const more = paths.length > MOST_PATHS && h("li.muted", `And ${count(paths.length - MOST_PATHS, "more path")}`);
  return h(
    "section.panel.test-verdict",
    { "aria-label": "Verdict" },
    h("p.title", icon(state, state), h("span", sentence(message))),
    paths.length > 0 && h("ul", paths.slice(0, MOST_PATHS).map(row), more),
  );
}

function nodesPanel({ nodes, tested_at: times }) {
  const columns = [
    ["Node", (it) => nodeLink(it.name), "lead"],
    ["Result", (it) => badge(it.status)],
    ["Value", (it) => (it.value === null ? "–" : figure(it.value, it.unit)), "number"],
    ["Tested", (it) => when(times[it.name])],
    ["Message", (it) => it.message, "wide"],
  ];
  const aside = nodes.length > MOST_ROWS && h("span.muted", `The worst ${MOST_ROWS} of ${count(nodes.length, "node")}`);
  const rows = nodes.toSorted(gravestFirst).slice(0, MOST_ROWS);
  return panel(
    "Nodes",
    { aside },
    table(columns, rows, (it) => it.name),
  );
}

/** A large cluster's results come a thousand nodes at a time. */
function further({ next }, place) {
  const link = (text, cursor) => h("a.button", { key: text, href: href({ ...place, cursor }) }, text);
  const links = [place.cursor && link("First nodes", undefined), next && link("Next nodes", next)];
  return (next || place.cursor) && h(".spread", h("p.muted", "This page has only some of the nodes."), h("p", links));
}
