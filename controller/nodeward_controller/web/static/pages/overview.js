// One look at a cluster: is it the fleet or the monitoring, which nodes, why, and what to do.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { availabilityPanel } from "../parts/availability.js";
import { driftPanel } from "../parts/drift.js";
import { eventList } from "../parts/events.js";
import { fleetPanel, readFleet } from "../parts/fleet.js";
import { mutesPanel } from "../parts/mutes.js";
import { operationList } from "../parts/operation-list.js";
import { plansPanel } from "../parts/plans.js";
import { poolsPanel } from "../parts/pools.js";
import { problemsPanel } from "../parts/problems.js";
import { summary } from "../parts/summary.js";
import { choice, loaded, panel } from "../parts/widgets.js";

const RANGES = ["1h", "24h", "7d", "30d"];
const MOST_OPERATIONS = 4;

export function overviewPage(cluster, place) {
  const fleet = readFleet(cluster);
  const range = RANGES.includes(place.range) ? place.range : "24h";
  return [
    summary(cluster, fleet.data),
    // The side comes first, so that the keyboard and a screen reader reach the problems first.
    h(
      ".columns.overview",
      h(
        ".column.side",
        problemsPanel(cluster, place.problems === "all"),
        mutesPanel(cluster.mutes),
        plansPanel(cluster),
        underWay(cluster),
      ),
      h(
        ".column",
        fleet.data ? fleetPanel(fleet.data, { height: 280 }) : panel("Fleet", {}, loaded(fleet)),
        availabilityPanel(cluster, range, { aside: choice("Range", "range", RANGES, range) }),
        poolsPanel(cluster),
        driftPanel(cluster),
        activity(cluster),
      ),
    ),
  ];
}

function underWay(cluster) {
  const operations = read(withQuery("operations", { cluster: cluster.name, finished: false })).data?.items ?? [];
  const blockedFirst = operations.toSorted((a, b) => (b.state === "blocked") - (a.state === "blocked"));
  const aside = h(
    "a.more",
    { href: href({ page: "operations" }) },
    operations.length > MOST_OPERATIONS ? `All ${operations.length}` : "All",
  );
  return (
    operations.length > 0 &&
    panel("Under way", { aside }, operationList(blockedFirst.slice(0, MOST_OPERATIONS), { blockers: 2 }))
  );
}

function activity(cluster) {
  const aside = h("a.more", { href: href({ page: "activity" }) }, "All");
  return panel(
    "Activity",
    { aside },
    loaded(read(path`clusters/${cluster.name}/events?limit=8`), ({ items }) => eventList(items)),
  );
}
