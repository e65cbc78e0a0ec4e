// The incidents, with a search by job, user, node or GPU.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { fullTime } from "../core/format.js";
import { read } from "../core/live.js";
import { amend } from "../core/route.js";
import { incidentList } from "../parts/incidents.js";
import { choice, loaded, nodeLink, pager, panel, table } from "../parts/widgets.js";
import { incidentPage } from "./incident.js";

const SEARCHES = { job: "Job or pod", user: "User or namespace", nodes: "Nodes", serial: "GPU serial" };

export function incidentsPage(cluster, place) {
  if (place.incident) return incidentPage(cluster, place.incident);
  const wanted = Object.fromEntries(Object.keys(SEARCHES).map((name) => [name, place[name]?.trim()]));
  const open = place.show === "open" || undefined;
  const query = { ...wanted, open, cursor: place.cursor, limit: 50 };
  const none = open || Object.values(wanted).some(Boolean) ? "No incident matches." : "There has been no incident.";
  const search = ([name, label]) => {
    const oninput = (event) => amend({ [name]: event.target.value, cursor: undefined });
    const type = name === "job" ? "search" : "text";
    return h("input", { key: name, type, "aria-label": label, placeholder: label, value: place[name] ?? "", oninput });
  };
  return [
    h(
      ".spread",
      h("h1", "Incidents"),
      h(".filters", Object.entries(SEARCHES).map(search), choice("Show", "show", ["all", "open"], place.show ?? "all")),
    ),
    panel(
      "Newest first",
      { name: "Incidents" },
      loaded(read(withQuery(path`clusters/${cluster.name}/incidents`, query)), (page) => [
        incidentList(page.items, none),
        pager(page),
      ]),
    ),
    wanted.serial && placements(cluster, wanted.serial),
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
