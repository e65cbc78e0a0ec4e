// A list of operations, each with its button to cancel it.

import { cancelButton } from "../actions/orders.js";
import { h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { href } from "../core/route.js";
import { operationIcon, operationTitle, outcome, progressBar } from "./operations.js";
import { when } from "./widgets.js";
import { workloadList } from "./workloads.js";

export function operationList(operations, { blockers = 3 } = {}) {
  return h(
    "ul.rows",
    operations.map((operation) => operationRow(operation, blockers)),
  );
}

const hasResults = ({ kind, state }) => kind === "test" && ["succeeded", "failed"].includes(state);

function operationRow(operation, blockers) {
  const { id, state, actor, reason, created_at: began, finished_at: finished, nodes } = operation;
  const title = operationTitle(operation);
  const took = finished && ` · took ${duration((new Date(finished) - new Date(began)) / 1000)}`;
  return h(
    "li",
    { key: id },
    operationIcon(operation),
    h(
      ".grow",
      h(
        ".spread",
        h(
          ".grow",
          h("a.title", { href: href({ page: "operations", operation: id }) }, title),
          h("p.muted.small", `${state} · ${actor} · `, when(began), took, reason && ` · “${reason}”`),
        ),
        cancelButton(operation, title),
      ),
      outcome(operation),
      hasResults(operation) && h("a.more", { href: href({ page: "tests", operation: id }) }, "Its results"),
      progressBar(operation),
      !finished &&
        blockers > 0 &&
        workloadList(operation.waiting_for, { most: blockers, withNodes: nodes.length !== 1 }),
    ),
  );
}
