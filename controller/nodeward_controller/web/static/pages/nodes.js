// Finding nodes, and acting on those found.

import { nodeButtons } from "../actions/orders.js";
import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, words } from "../core/format.js";
import { compress, matcher, naturally } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { amend, href } from "../core/route.js";
import { fleetPanel, readFleet } from "../parts/fleet.js";
import { healthOf, NODE_STATUSES, stateOf } from "../parts/looks.js";
import { badge, copyButton, empty, loaded, nodeLink, panel, prose, table, tag } from "../parts/widgets.js";

const PAGE = 50;
const URGENCY = ["not_ready", "fail", "unknown", "warn", "muted", "cordoned", "deleting", "provisioning", "running"];
const FILTERS = {
  status: NODE_STATUSES,
  health: ["ok", "warn", "fail", "unknown"],
  agent: ["reporting", "unheard", "silent", "none"],
  pool: undefined, // those that the fleet has
  rack: undefined,
};

let lastSearch;
let lastDetails;

export function nodesPage(cluster, place) {
  const filter = filterOf(place);
  return loaded(readFleet(cluster), (nodes) => {
    return [
      h(".spread", h("h1", "Nodes"), filterBar(nodes, place, filter)),
      h(
        ".columns",
        results(cluster, search(nodes, filter), filter, Number(place.from) || 0),
        fleetPanel(nodes, { height: 720, filter }),
      ),
    ];
  });
}

/** At 10,000 nodes this is too costly to do for every drawing. */
function search(nodes, { key, test }) {
  if (lastSearch?.nodes !== nodes || lastSearch.key !== key) {
    const urgency = (node) => URGENCY.indexOf(stateOf(node));
    const found = nodes.filter(test).sort((a, b) => urgency(a) - urgency(b));
    const names = found.map((node) => node.name);
    lastSearch = { nodes, key, found, names, hostlist: key && compress(names) };
  }
  return lastSearch;
}

/** Its key is empty when nothing is filtered. */
function filterOf(place) {
  const text = place.q?.trim() ?? "";
  const named = matcher(text);
  const exact = Object.entries(place).filter(([field, value]) => Object.hasOwn(FILTERS, field) && value);
  return {
    key: text || exact.length ? JSON.stringify([text, exact]) : "",
    test: (node) => exact.every(([field, value]) => node[field] === value) && named(node.name),
  };
}

function filterBar(nodes, place, filter) {
  const setting = (name) => (event) => amend({ [name]: event.target.value, from: undefined });
  const select = ([field, known = nodes.map((node) => node[field])]) => {
    const values = [...new Set([...known, place[field]])].filter(Boolean);
    const option = (value) => h("option", { key: value, value }, `${field} ${FILTERS[field] ? words(value) : value}`);
    const props = {
      key: field,
      "aria-label": field,
      class: place[field] && "set",
      value: place[field] ?? "",
      onchange: setting(field),
    };
    const options = (FILTERS[field] ? values : values.sort(naturally)).map(option);
    return values.length > 0 && h("select", props, h("option", { value: "" }, `any ${field}`), options);
  };
  const box = {
    type: "search",
    "aria-label": "Search nodes",
    placeholder: "Name, or gpu[01-64]",
    spellcheck: "false",
  };
  return h(
    ".filters",
    { role: "search" },
    h("input", { ...box, value: place.q ?? "", oninput: setting("q") }),
    Object.entries(FILTERS).map(select),
    filter.key && h("a.button", { href: href({ page: "nodes" }) }, "Clear"),
  );
}

function results(cluster, { found, names, hostlist }, filter, from) {
  const start = from > 0 && from < found.length ? from : 0;
  // Orders need a filter, so that no slip drains a whole cluster.
  const aside =
    filter.key &&
    found.length > 0 &&
    h(
      ".buttons",
      copyButton(hostlist, "Copy hostlist"),
      nodeButtons(cluster, names, ["cordon", "drain", "plan", "uncordon"]),
    );
  const turn = (text, to) =>
    h("button.button", { key: text, disabled: to < 0 || to >= found.length, onclick: () => amend({ from: to }) }, text);
  return panel(
    count(found.length, "node"),
    { name: "Results", aside },
    found.length ? nodeTable(cluster, found.slice(start, start + PAGE)) : empty("No node matches."),
    found.length > PAGE &&
      h(
        "footer.pager",
        h("span.muted", `${number(start + 1)} to ${number(Math.min(start + PAGE, found.length))}, the worst first`),
        turn("Previous", start - PAGE),
        turn("Next", start + PAGE),
      ),
  );
}

/** The map has too little on each node to say why, so the rest is read for just these rows. */
function nodeTable(cluster, nodes) {
  const query = { nodes: compress(nodes.map((node) => node.name)) };
  const { data, error } = read(withQuery(path`clusters/${cluster.name}/nodes`, query));
  // While the answer for a changed set of rows is on its way, the rows that stay do not blink.
  if (data || error || lastDetails?.cluster !== cluster.name) lastDetails = { cluster: cluster.name, ...data };
  const detail = (node) => lastDetails.items?.find((each) => each.name === node.name);
  const columns = [
    ["Node", (node) => nodeLink(node.name), "lead"],
    ["Status", (node) => badge(node.status)],
    ["Health", (node) => badge(healthOf(node)), "quiet"],
    ["Pool", (node) => node.pool],
    ["Rack", (node) => node.rack],
    ["Holds", (node) => [detail(node)?.holds.map(holdTag), detail(node)?.claims.map(claimTag)]],
    ["Why", (node) => prose(detail(node)?.status_message ?? ""), "wide"],
  ];
  return table(columns, nodes, (node) => node.name);
}

const holdTag = ({ name, overdue }) => (overdue ? tag(`${name}, overdue`, "warn") : tag(name, "held"));
const claimTag = ({ kind }) => tag(`claim: ${kind}`, "held");
