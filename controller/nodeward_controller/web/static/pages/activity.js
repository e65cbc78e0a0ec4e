// The activity feed.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { unquoted } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { eventList } from "../parts/events.js";
import { filterBar, filtered, textFilter } from "../parts/filters.js";
import { pager, panel } from "../parts/widgets.js";

const COMMON_KINDS = [
  "check.failed",
  "check.recovered",
  "node.status",
  "agent.silent",
  "hold.placed",
  "hold.released",
  "cluster.status",
];

export function activityPage(cluster, { node, kind, actor, cursor }) {
  const wanted = { node: unquoted(node), kind: kind?.trim(), actor: actor?.trim() };
  const isFiltered = Object.values(wanted).some(Boolean);
  const events = read(withQuery(path`clusters/${cluster.name}/events`, { ...wanted, cursor, limit: 100 }));
  const none = isFiltered || cursor ? "No event matches." : undefined;
  return [
    h("h1", "Activity"),
    filterBar(
      isFiltered,
      textFilter("node", "Nodes", { type: "search", placeholder: "Name, or gpu[01-64]" }),
      textFilter("kind", "Kind", { suggestions: COMMON_KINDS }),
      textFilter("actor", "Actor", { suggestions: ["automation", "nodeward"] }),
    ),
    panel(
      "Newest first",
      { name: "Events" },
      filtered(events, (page) => [eventList(page.items, { none }), pager(page)]),
    ),
  ];
}
