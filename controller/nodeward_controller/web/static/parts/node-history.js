// What is on record of a node. A name can pass from one machine to the next, whose stories are kept apart.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { eventList } from "./events.js";
import { incidentList } from "./incidents.js";
import { badge, loaded, nodeLinks, panel, when } from "./widgets.js";

const listOf = (cluster, resource, query) => read(withQuery(path`clusters/${cluster.name}/${resource}`, query));

const newestEvent = (cluster, node, kind) => listOf(cluster, "events", { node, kind, limit: 1 }).data?.items[0];

/** The event with which the name last passed from one machine to another, if it ever did. */
export function changeOfMachine(cluster, name) {
  const changes = ["machine.gone", "node.succeeded"].map((kind) => newestEvent(cluster, name, kind));
  return changes.filter(Boolean).toSorted((a, b) => b.id - a.id)[0];
}

/** The incidents and the timeline of the machine that has the name now. */
export function nodeHistory(cluster, name) {
  const change = changeOfMachine(cluster, name);
  if (!change) return wholeHistory(cluster, name);
  const ownIncident = (incident) => !incident.ended_at || new Date(incident.ended_at) > new Date(change.time);
  const ownEvent = (event) => event.id > change.id && event.kind !== "node.replaced";
  return [incidents(cluster, name, ownIncident), timeline(cluster, name, ownEvent), earlierMachine(name, change)];
}

/** A node that has left the cluster keeps its page for as long as anything is on record. */
export function goneNode(cluster, name) {
  const incident = listOf(cluster, "incidents", { nodes: name, limit: 1 }).data?.items[0];
  const successors = newestEvent(cluster, name, "node.replaced")?.data.successors ?? incident?.successors;
  const fate = successors?.length ? ["It was replaced by ", nodeLinks(successors), "."] : "It has left the cluster.";
  const title = h(".badges", h("h1.name", name), badge("deleting", "gone"));
  return (
    (newestEvent(cluster, name) || incident) && [
      h("section.panel.hero.idle", { "aria-label": "Summary" }, h(".hero-main", title, h("p.lede", fate))),
      wholeHistory(cluster, name),
    ]
  );
}

const wholeHistory = (cluster, name) => [incidents(cluster, name), timeline(cluster, name)];

function incidents(cluster, nodes, isShown = () => true) {
  const items = listOf(cluster, "incidents", { nodes, limit: 5 }).data?.items.filter(isShown) ?? [];
  const aside = h("a.more", { href: href({ page: "incidents", nodes }) }, "All");
  return items.length > 0 && panel("Incidents", { aside }, incidentList(items, "", { withNode: false }));
}

function timeline(cluster, node, isShown = () => true) {
  const aside = h("a.more", { href: href({ page: "activity", node }) }, "All");
  const view = ({ items }) => eventList(items.filter(isShown), { linked: false });
  return panel("Timeline", { aside }, loaded(listOf(cluster, "events", { node, limit: 30 }), view));
}

function earlierMachine(name, change) {
  const events = h("a", { href: href({ page: "activity", node: name }) }, "events");
  const faults = h("a", { href: href({ page: "incidents", nodes: name }) }, "incidents");
  const text = ["Another machine had this name until ", when(change.time), ". Its ", events, " and ", faults];
  return panel("Earlier machine", {}, h("p.empty", text, " are kept under the name."));
}
