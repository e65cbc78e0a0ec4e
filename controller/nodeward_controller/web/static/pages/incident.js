// One incident: the fault, whom it hit, and what was done.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, fixed, fullTime, sentence } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { advice, aimed, prose } from "../parts/commands.js";
import { stateOfEvent } from "../parts/events.js";
import { finding } from "../parts/findings.js";
import { lasted, outcomeBadge, serialLink } from "../parts/incidents.js";
import { incidentNotes } from "../parts/notes.js";
import { backLink, empty, facts, icon, loaded, nodeLink, nodeLinks, panel, table, tag } from "../parts/widgets.js";

const HAD_THE_GPU = { true: tag("had the faulty GPU", "bad"), false: "had other GPUs", null: "was on the node" };
const TOLD = { sent: "yes", sending: "maybe" };

export function incidentPage(cluster, id) {
  const view = (incident) => [
    heading(incident),
    h(
      ".columns",
      h(".column", workloads(incident), findings(incident), timeline(incident)),
      h(".column.side", about(incident), incidentNotes(cluster, incident.id), incident.gpus.map(gpu)),
    ),
  ];
  const back = backLink("Incidents", { page: "incidents" });
  return [back, loaded(read(path`clusters/${cluster.name}/incidents/${id}`), view)];
}

function heading(incident) {
  const title = h("h1", `Incident ${incident.id} on `, nodeLink(incident.node));
  return h(
    "section.panel.hero",
    { class: incident.ended_at ? "good" : "bad", "aria-label": "Summary" },
    h(
      ".hero-main",
      h(".badges", title, outcomeBadge(incident), incident.fatal && tag("fatal", "bad")),
      h("p.lede", prose(incident.cause)),
      incident.gpus.length > 0 && advice(aimed(`for an RMA: nodeward evidence ${incident.node}`)),
    ),
  );
}

function workloads({ workloads: all, workloads_unknown: unknown }) {
  const columns = [
    ["Workload", (it) => [h("strong.name", it.id), h("p.muted.small", it.owner ?? it.name)], "lead"],
    ["Owner", (it) => it.user ?? it.namespace],
    ["Nodes", (it) => compress(it.nodes), "name"],
    ["GPU", (it) => HAD_THE_GPU[it.had_faulty_gpu]],
    ["State", (it) => it.state],
    ["Told", (it) => TOLD[it.notice] ?? "no"],
  ];
  const untold = new Set(all.map((it) => it.notice_error && `not told: ${it.notice_error}`));
  const notes = [...untold, unknown ?? (!all.length && "nothing ran there")].filter(Boolean);
  return panel(
    "Workloads",
    {},
    all.length > 0 && table(columns, all, (it) => it.id),
    notes.map((note) => empty(`${sentence(note)}.`)),
  );
}

function findings(incident) {
  const rows = incident.findings.map((each) => h("li", h("strong.check-name", each.check), h(".grow", finding(each))));
  return rows.length > 0 && panel("Findings", {}, h("ul.rows.dense", rows));
}

function timeline({ began_at: began, confirmed_at: confirmed, ended_at: ended, outcome, actions }) {
  const steps = [
    { time: began, state: "warn", message: "the first sign" },
    { time: confirmed, state: "fail", message: "the fault is confirmed" },
    ...actions.map((action) => ({ ...action, state: stateOfEvent(action) })),
    ended && { time: ended, state: "ok", message: `the end: ${outcome}` },
  ];
  const step = ({ time, state, message, actor }) => {
    const since = duration((new Date(time) - new Date(began)) / 1000);
    const at = h("time", { datetime: time, title: fullTime(time) }, `+${since}`);
    return h("li", icon(state), h("p.grow", prose(message)), h("span.meta", h("span.actor", actor), at));
  };
  return panel("Timeline", {}, h("ol.events", steps.filter(Boolean).map(step)));
}

function about(incident) {
  const { collected, successors } = incident;
  return panel(
    "About",
    {},
    facts([
      ["Pool", incident.pool],
      ["Began", fullTime(incident.began_at)],
      ["Lasted", lasted(incident) + (incident.ended_at ? "" : " so far")],
      ["GPU-hours lost", fixed(incident.gpu_hours_lost, 2)],
      incident.needed_person && ["Needed a person", "yes"],
      successors.length > 0 && ["Replaced by", nodeLinks(successors)],
      collected && ["Collected", collected.error ? `nothing: ${collected.error}` : h("code", collected.path ?? "yes")],
    ]),
  );
}

function gpu({ index, serial, pci, model, driver, uuid }) {
  const known = { Serial: serial && serialLink(serial), PCI: pci, Model: model, Driver: driver, UUID: uuid };
  return panel(`Faulty GPU ${index ?? pci}`, {}, facts(Object.entries(known).filter(([, value]) => value)));
}
