// The activity feed.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { amend } from "../core/route.js";
import { eventList } from "../parts/events.js";
import { loaded, pager, panel } from "../parts/widgets.js";

const COMMON_KINDS = [
  "check.failed",
  "check.recovered",
  "node.status",
  "agent.silent",
  "hold.placed",
  "hold.released",
  "cluster.status",
];

export function activityPage(cluster, { node, kind, cursor }) {
  const events = read(withQuery(path`clusters/${cluster.name}/events`, { node, kind, cursor, limit: 100 }));
  const filter = (name, label, value = "", more = {}) => {
    const oninput = (event) => amend({ [name]: event.target.value.trim(), cursor: undefined });
    return h("input", { key: name, type: "text", "aria-label": label, placeholder: label, value, oninput, ...more });
  };
  return [
    h(
      ".spread",
      h("h1", "Activity"),
      h(
        ".filters",
        filter("node", "Node", node),
        filter("kind", "Kind", kind, { list: "kinds" }),
        h(
          "datalist",
          { id: "kinds" },
          COMMON_KINDS.map((value) => h("option", { value })),
        ),
      ),
    ),
    panel(
      "Newest first",
      { name: "Events" },
      loaded(events, (page) => [eventList(page.items), pager(page)]),
    ),
  ];
}
