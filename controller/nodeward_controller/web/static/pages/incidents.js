// The incidents, with a search by job, user, node or GPU.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { fullTime } from "../core/format.js";
import { unquoted } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { filterBar, filtered, textFilter } from "../parts/filters.js";
import { incidentList } from "../parts/incidents.js";
import { choice, nodeLink, pager, panel, table } from "../parts/widgets.js";
import { incidentPage } from "./incident.js";

export function incidentsPage(cluster, place) {
  if (place.incident) return incidentPage(cluster, place.incident);
  const [job, user, serial] = [place.job, place.user, place.serial].map((text) => text?.trim());
  const wanted = { job, user, serial, nodes: unquoted(place.nodes), open: place.show === "open" || undefined };
  const isFiltered = Object.values(wanted).some(Boolean);
  const { cursor } = place;
  const incidents = read(withQuery(path`clusters/${cluster.name}/incidents`, { ...wanted, cursor, limit: 50 }));
  const none = isFiltered || cursor ? "No incident matches." : "There has been no incident.";
  return [
    h(".spread", h("h1", "Incidents"), choice("Show", "show", ["all", "open"], place.show ?? "all")),
    filterBar(
      isFiltered,
      textFilter("job", "Job or pod"),
      textFilter("user", "User or namespace"),
      textFilter("nodes", "Nodes"),
      textFilter("serial", "GPU serial"),
    ),
    panel(
      "Newest first",
      { name: "Incidents" },
      filtered(incidents, (page) => [incidentList(page.items, none), pager(page)]),
    ),
    serial && placements(cluster, serial),
  ];
}

/** From the list, as a serial that is half typed is no error. */
function placements(cluster, serial) {
  const [gpu] = read(withQuery(path`clusters/${cluster.name}/gpus`, { serial })).data?.items ?? [];
  const columns = [
    ["Node", (it) => nodeLink(it.node), "lead"],
    ["PCI", (it) => it.pci, "name"],
    ["Since", (it) => fullTime(it.since)],
    ["Until", (it) => (it.until ? fullTime(it.until) : "now")],
  ];
  return (
    gpu &&
    panel(
      `Where GPU ${gpu.serial} has been`,
      { name: "Placements", aside: h("span.muted", gpu.model) },
      table(columns, gpu.placements.toReversed(), (it) => it.since),
    )
  );
}
