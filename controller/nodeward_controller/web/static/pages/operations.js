// Operations: those under way and those that have ended, or one with its steps.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { operationList } from "../parts/operation-list.js";
import { operationTitle } from "../parts/operations.js";
import { backLink, empty, loaded, pager, panel } from "../parts/widgets.js";

const PAGE = 50;

export function operationsPage(cluster, { operation, cursor }) {
  if (operation) return one(operation, cursor);
  const list = (query) => read(withQuery("operations", { cluster: cluster.name, ...query }));
  const rows = (items, none) => (items.length ? operationList(items, { blockers: 8 }) : empty(none));
  return [
    h("h1", "Operations"),
    panel(
      "Under way",
      {},
      loaded(list({ finished: false }), ({ items }) => rows(items, "Nothing is under way.")),
    ),
    panel(
      "Ended",
      {},
      loaded(list({ finished: true, limit: PAGE, cursor }), (page) => [rows(page.items, "None yet."), pager(page)]),
    ),
  ];
}

function one(id, cursor) {
  const parts = read(withQuery("operations", { parent: id, limit: PAGE, cursor })).data;
  return loaded(read(path`operations/${id}`), (operation) => [
    backLink(operation.parent ? "Its parent" : "Operations", { page: "operations", operation: operation.parent }),
    h("h1", operationTitle(operation)),
    panel(
      "Operation",
      { aside: h("code", id) },
      operationList([operation], { blockers: parts?.items.length ? 0 : 200 }),
    ),
    parts?.items.length > 0 && panel("Its parts", {}, operationList(parts.items, { blockers: 8 }), pager(parts)),
  ]);
}
