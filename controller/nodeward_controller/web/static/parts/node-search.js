// Which nodes the filters of the Nodes page find.

import { words } from "../core/format.js";
import { compress, matcher } from "../core/hostlist.js";
import { stateOf } from "./looks.js";

const URGENCY = ["not_ready", "fail", "unknown", "warn", "muted", "cordoned", "deleting", "provisioning", "running"];

let latest;

/**
 * `exact` has pairs of a node's field and its value. `found` has the worst first, `terms` say in words what was
 * looked for, and `filter` is for the map. At 10,000 nodes this is too costly to do for every drawing.
 */
export function searchNodes(nodes, problems, text, exact) {
  const inputs = [nodes, problems, JSON.stringify([text, exact])];
  if (!latest?.inputs.every((input, at) => input === inputs[at])) {
    latest = { inputs, ...search(nodes, problems ?? [], text, exact) };
  }
  return latest;
}

function search(nodes, problems, text, exact) {
  const termOf = (field, value) => `${field} ${field === "status" ? words(value) : value}`;
  const tests = exact.map(([field, value]) => [termOf(field, value), (node) => node[field] === value]);
  if (text) tests.unshift(meaningOf(text, nodes, problems));
  const test = (node) => tests.every(([, passes]) => passes(node));
  const urgency = (node) => URGENCY.indexOf(stateOf(node));
  const found = nodes.filter(test).sort((a, b) => urgency(a) - urgency(b));
  const [names, terms] = [found.map((node) => node.name), tests.map(([term]) => term)];
  const hostlist = terms.length > 0 && compress(names);
  return { found, names, hostlist, terms, filter: { key: terms.length ? `${terms} ${hostlist}` : "", test } };
}

/** Only the first meaning that fits any node counts. Orders go to all that is found, so a search must not spread. */
function meaningOf(text, nodes, problems) {
  const [wanted, isNamed] = [text.toLowerCase(), matcher(text)];
  const causes = problems.filter(({ check, cause }) => `${check}: ${cause}`.toLowerCase().includes(wanted));
  const afflicted = new Set(causes.flatMap((group) => group.nodes));
  const meanings = [
    [`name ${text}`, (node) => isNamed(node.name)],
    [`rack ${text}`, (node) => node.rack?.toLowerCase() === wanted],
    [`pool ${text}`, (node) => node.pool.toLowerCase() === wanted],
    [`a problem with “${text}”`, (node) => afflicted.has(node.name)],
  ];
  return meanings.find(([, fits]) => nodes.some(fits)) ?? meanings[0];
}
