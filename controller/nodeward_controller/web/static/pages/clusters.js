// Every cluster, those in trouble first.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, sentence, sum, words } from "../core/format.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { advice, prose } from "../parts/commands.js";
import { mutedChecks } from "../parts/mutes.js";
import { readiness } from "../parts/summary.js";
import { complaint, statusBar } from "../parts/widgets.js";

const NO_CLUSTER =
  "There is no cluster yet. Name one in the controller's config, or see how to create one: nodeward apply --help";

export function clustersPage(clusters, missing) {
  const byNeed = clusters.toSorted((a, b) => a.ready - b.ready || b.counts.not_ready - a.counts.not_ready);
  return [
    h("h1", "Clusters"),
    missing && missingCluster(missing),
    !clusters.length && advice(NO_CLUSTER),
    h(".cards", byNeed.map(card)),
  ];
}

/** A deleted cluster keeps its feed. */
function missingCluster(name) {
  const feed = h("a", { href: href({ cluster: name, page: "activity" }) }, "Its activity");
  const hasFeed = read(path`clusters/${name}/events?limit=1`).data;
  return [
    complaint(`There is no cluster ${name}.`),
    hasFeed && h("p.muted", "It has been deleted. ", feed, " is still on record."),
  ];
}

function card(cluster) {
  const { name, counts, ready, ready_blockers: blockers, status_message: message, mutes } = cluster;
  const present = Object.entries(counts).filter(([, nodes]) => nodes);
  const parts = present.map(([status, nodes]) => `${number(nodes)} ${words(status)}`);
  return h(
    "a.panel.card",
    { key: name, href: href({ cluster: name }) },
    h(".spread", h("h2", name), readiness(cluster)),
    statusBar(counts),
    h(
      "p",
      h("strong", count(sum(Object.values(counts)), "node")),
      parts.length > 0 && h("span.muted", ` · ${parts.join(" · ")}`),
    ),
    (ready ? [message] : blockers).map((line) => h("p.muted", prose(sentence(line)))),
    mutes.length > 0 && h("p.caution", `Muted: ${mutedChecks(mutes)}`),
  );
}
