// Finding nodes, and acting on those found.

import { nodeButtons } from "../actions/orders.js";
import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, sentence, words } from "../core/format.js";
import { compress, naturally, unquoted } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { amend } from "../core/route.js";
import { copyButton, prose } from "../parts/commands.js";
import { filterBar, selectFilter, textFilter } from "../parts/filters.js";
import { fleetPanel, readFleet } from "../parts/fleet.js";
import { healthOf, NODE_STATUSES } from "../parts/looks.js";
import { searchNodes } from "../parts/node-search.js";
import { badge, choice, empty, loaded, nodeLink, panel, table, tag } from "../parts/widgets.js";

const PAGE = 50;
const STATES = {
  status: NODE_STATUSES,
  health: ["ok", "warn", "fail", "unknown"],
  agent: ["reporting", "unheard", "silent", "none"],
};
const GROUPS = ["pool", "rack"];

let lastDetails;

export function nodesPage(cluster, place) {
  const fleet = readFleet(cluster);
  const text = unquoted(place.q);
  const exact = [...Object.keys(STATES), ...GROUPS].filter((name) => place[name]).map((name) => [name, place[name]]);
  const problems = text ? read(path`clusters/${cluster.name}/problems`).data?.items : undefined;
  const view = place.view === "map" ? "map" : "list"; // a narrow screen has room for only one
  const both = (nodes) => {
    const search = searchNodes(nodes, problems, text, exact);
    const map = fleetPanel(nodes, { height: 720, filter: search.filter });
    return h(".columns", { "data-view": view }, results(cluster, search, Number(place.from) || 0), map);
  };
  // The search box does not wait for the data, or what is typed after `/` would be lost.
  return [
    h(".spread", h("h1", "Nodes"), h(".narrow-only", choice("View", "view", ["list", "map"], view))),
    filterBar(Boolean(text) || exact.length > 0, filters(fleet.data ?? [])),
    loaded(fleet, both),
  ];
}

function filters(nodes) {
  const inFleet = (field) => [...new Set(nodes.map((node) => node[field]))].sort(naturally);
  return [
    textFilter("q", "Search", { type: "search", placeholder: "Name, gpu[01-64], rack, pool or cause" }),
    Object.entries(STATES).map(([field, values]) => selectFilter(field, sentence(field), values, words)),
    GROUPS.map((field) => selectFilter(field, sentence(field), inFleet(field))),
  ];
}

function results(cluster, { found, names, hostlist, terms }, from) {
  const start = from > 0 && from < found.length ? from : 0;
  // Orders need a filter, so that no slip drains a whole cluster.
  const aside = hostlist && [
    h("p.muted.terms", `with ${terms.join(", ")}`),
    h(
      ".buttons",
      copyButton(hostlist, "Copy hostlist"),
      nodeButtons(cluster, names, ["cordon", "drain", "plan", "uncordon"]),
    ),
  ];
  return panel(
    count(found.length, "node"),
    { name: "Results", aside },
    found.length ? nodeTable(cluster, found.slice(start, start + PAGE)) : empty("No node matches."),
    found.length > PAGE && pages(start, found.length),
  );
}

function pages(start, total) {
  const turn = (text, from) => {
    const isPastEnd = from < 0 || from >= total; // not `disabled`, which would throw the focus off the button
    return h("button.button", { "aria-disabled": isPastEnd, onclick: () => isPastEnd || amend({ from }) }, text);
  };
  return h(
    "footer.pager",
    h("span.muted", `${number(start + 1)} to ${number(Math.min(start + PAGE, total))}, the worst first`),
    turn("Previous", start - PAGE),
    turn("Next", start + PAGE),
  );
}

/** The map has too little on each node to say why, so the rest is read for just these rows. */
function nodeTable(cluster, nodes) {
  const query = { nodes: compress(nodes.map((node) => node.name)) };
  const { data, error } = read(withQuery(path`clusters/${cluster.name}/node-summaries`, query));
  // While the answer for a changed set of rows is on its way, the rows that stay do not blink.
  if (data || error || lastDetails?.cluster !== cluster.name) lastDetails = { cluster: cluster.name, ...data };
  const detail = (node) => lastDetails.items?.find((each) => each.name === node.name);
  const columns = [
    ["Node", (node) => nodeLink(node.name), "lead"],
    ["Status", (node) => badge(node.status)],
    ["Health", (node) => badge(healthOf(node)), "quiet"],
    ["Pool", (node) => node.pool],
    ["Rack", (node) => node.rack],
    ["Holds", (node) => [detail(node)?.holds.map(holdTag), detail(node)?.claims.map(claimTag)], "tags"],
    ["Why", (node) => prose(detail(node)?.status_message ?? ""), "wide"],
  ];
  return table(columns, nodes, (node) => node.name);
}

const holdTag = ({ name, overdue }) => (overdue ? tag(`${name}, overdue`, "warn") : tag(name, "held"));
const claimTag = ({ kind }) => tag(`claim: ${kind}`, "held");
