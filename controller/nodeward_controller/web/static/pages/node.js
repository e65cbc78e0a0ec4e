// One node: why it is as it is, what to do, and the evidence.

import { nodeButtons, releaseButton, replaceButton } from "../actions/orders.js";
import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, number, sentence, words } from "../core/format.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { advice, prose } from "../parts/commands.js";
import { driftPanel } from "../parts/drift.js";
import { finding } from "../parts/findings.js";
import { serialLink } from "../parts/incidents.js";
import { healthOf, lookOf, stateOf } from "../parts/looks.js";
import { mutesPanel } from "../parts/mutes.js";
import { goneNode, nodeHistory } from "../parts/node-history.js";
import { nodeNotes } from "../parts/notes.js";
import { operationList } from "../parts/operation-list.js";
import { maintenancePanel } from "../parts/plans.js";
import { backLink, badge, empty, facts, icon, loaded, panel, table, tag } from "../parts/widgets.js";
import { workloadList } from "../parts/workloads.js";

const WORST_FIRST = ["fail", "unknown", "warn", "ok", "skipped"];

export function nodePage(cluster, { node: name = "" }) {
  const own = path`clusters/${cluster.name}/nodes/${name}`;
  const back = backLink("Nodes", { page: "nodes" });
  const view = (node) => [
    heading(cluster, node),
    h(
      ".columns",
      h(
        ".column",
        underWay(cluster, node),
        checks(node),
        gpus(node),
        driftPanel(cluster, name),
        nodeHistory(cluster, name),
      ),
      h(
        ".column.side",
        holds(cluster, node),
        nodeNotes(cluster, name),
        maintenancePanel(node.maintenance),
        mutes(cluster, node),
        about(node),
        workloads(own),
      ),
    ),
  ];
  const reading = read(own);
  return [back, (reading.error?.status === 404 && goneNode(cluster, name)) || loaded(reading, view)];
}

function heading(cluster, node) {
  const notes = [
    node.automation && `Automation: ${node.automation}`,
    node.contested && "Something keeps lifting the hold.",
    node.agent.conflict && "More than one machine reports under this name.",
  ];
  const orders = ["cordon", "drain", "plan", !node.schedulable && "uncordon", "repair"].filter(Boolean);
  return h(
    "section.panel.hero",
    { class: lookOf(stateOf(node)).tone, "aria-label": "Summary" },
    h(
      ".hero-main",
      h(
        ".spread",
        h(
          ".badges",
          h("h1.name", node.name),
          badge(node.status),
          badge(healthOf(node), `health ${healthOf(node)}`),
          tag(node.schedulable ? "schedulable" : "unschedulable"),
        ),
        h(".buttons", nodeButtons(cluster, [node.name], orders), replaceButton(cluster, node)),
      ),
      h("p.lede", prose(node.status_message)),
      notes.filter(Boolean).map((note) => h("p.muted", prose(note))),
      node.next_step && advice(node.next_step),
    ),
  );
}

function underWay(cluster, node) {
  const all = read(withQuery("operations", { cluster: cluster.name, finished: false })).data?.items ?? [];
  const own = all.filter((operation) => operation.nodes.includes(node.name));
  return own.length > 0 && panel("Under way", {}, operationList(own, { blockers: 8 }));
}

function checks(node) {
  const sorted = node.checks.toSorted((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
  const row = (check) =>
    h(
      "li",
      { key: check.name },
      icon(check.status, check.status),
      h("strong.check-name", check.name),
      h(
        ".grow",
        h("p", { class: check.status !== "fail" && "muted" }, check.message || check.status),
        check.findings.map(finding),
      ),
      check.source !== "agent" && tag(`from ${check.source}`),
      check.was_failing && tag("was failing", "warn"),
      check.fatal && tag("fatal", "bad"),
      check.muted && tag("muted"),
    );
  return panel("Checks", {}, sorted.length ? h("ul.rows.dense", sorted.map(row)) : empty("No agent has reported."));
}

function gpus(node) {
  const findings = node.checks.flatMap((check) => check.findings);
  const isAbout = (gpu) => (each) => (each.pci && gpu.pci ? each.pci === gpu.pci : each.gpu_index === gpu.index);
  const worst = (gpu) =>
    WORST_FIRST.find((status) => findings.filter(isAbout(gpu)).some((each) => each.status === status));
  const readings = (gpu) =>
    Object.entries(gpu.readings).map(([name, value]) => [words(name), JSON.stringify(value).replaceAll('"', "")]);
  const more = (gpu) => {
    const known = [["UUID", gpu.uuid], ["VBIOS", gpu.vbios], ...readings(gpu)].filter(([, value]) => value);
    return known.length > 0 && h("details", h("summary", "Show"), facts(known));
  };
  const columns = [
    ["GPU", (gpu) => h("strong", `GPU ${gpu.index}`), "lead"],
    ["Finding", (gpu) => worst(gpu) && badge(worst(gpu))],
    ["Model", (gpu) => gpu.model],
    ["PCI", (gpu) => gpu.pci, "name"],
    ["Serial", (gpu) => gpu.serial && serialLink(gpu.serial), "name"],
    ["Driver", (gpu) => gpu.driver],
    ["Readings", more, "wide"],
  ];
  const used = columns.filter(([, cell]) => node.gpus.some(cell));
  return (
    node.gpus.length > 0 &&
    panel(
      "GPUs",
      {},
      table(used, node.gpus, (gpu) => gpu.index),
    )
  );
}

function holds(cluster, node) {
  const claimed = node.claims.map((claim) => claim.detail);
  const outside = node.schedulers.filter((each) => each.outside_cordon && !claimed.includes(each.outside_cordon));
  const ours = (hold) => {
    const notes = [
      `${hold.actor}, ${duration(hold.age_seconds)} ago`,
      hold.expires_in_seconds !== null && !hold.overdue && `expires in ${duration(hold.expires_in_seconds)}`,
      hold.idle_gpu_hours >= 0.1 && `${number(hold.idle_gpu_hours, 1)} idle GPU-hours`,
    ];
    const text = h(
      ".grow",
      h("strong", hold.name),
      h("p", hold.reason),
      hold.overdue && h("p.caution", prose(`It is past its expiry, and stays as ${hold.overdue}.`)),
      h("p.muted.small", notes.filter(Boolean).join(" · ")),
    );
    return h("li", { key: hold.name }, icon("cordoned"), text, releaseButton(cluster, hold));
  };
  const theirs = (each) =>
    h("li", icon("cordoned"), h(".grow", h("strong", `In ${each.name}`), h("p", each.outside_cordon)));
  const claim = ({ kind, by, detail }) =>
    h("li", icon("cordoned"), h(".grow", h("strong", `Claim: ${kind}`), h("p", detail), by && h("p.muted.small", by)));
  const rows = [...node.holds.map(ours), ...node.claims.map(claim), ...outside.map(theirs)];
  return panel("Holds", {}, rows.length ? h("ul.rows", rows) : empty("Nothing holds this node."));
}

function mutes(cluster, node) {
  const muted = node.checks.filter((check) => check.muted).map((check) => check.name);
  return mutesPanel(cluster.mutes.filter((mute) => muted.includes(mute.check)));
}

function about(node) {
  const { pool, rack, agent, schedulers, gpu_count: gpuCount, recent_faults: faults, machine_id: machine } = node;
  const heard = agent.heard_seconds_ago === null ? "" : `, heard ${duration(agent.heard_seconds_ago)} ago`;
  const standing = (each) =>
    each.reachable ? (each.problem ?? (each.schedulable ? "ready" : "cordoned")) : "cannot be read";
  return panel(
    "About",
    {},
    facts([
      ["Pool", h("a", { href: href({ page: "nodes", pool }) }, pool)],
      rack && ["Rack", h("a", { href: href({ page: "nodes", rack }) }, rack)],
      node.nvlink_domain && ["NVLink domain", node.nvlink_domain],
      ["Agent", agent.state + heard],
      agent.version && ["Agent version", agent.version],
      ...schedulers.map((each) => [sentence(each.name), standing(each)]),
      ["GPUs", String(gpuCount)],
      ["In 7 days", count(faults, "fault")],
      machine && ["Machine", machine],
    ]),
  );
}

/** Each read asks the scheduler, so events do not hasten it. */
function workloads(own) {
  const view = ({ items }) => workloadList(items, { most: 100 }) ?? empty("Nothing runs here.");
  return panel("What runs here", {}, loaded(read(`${own}/workloads`, { every: 10 }), view));
}
