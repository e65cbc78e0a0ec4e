// The head of the overview. Its left says how the fleet is, and its right whether that can be believed.

import { retryDeleteButton } from "../actions/orders.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, sentence, sum, words } from "../core/format.js";
import { read } from "../core/live.js";
import { href } from "../core/route.js";
import { prose } from "./commands.js";
import { healthOf, lookOf, NODE_STATUSES } from "./looks.js";
import { mutedChecks } from "./mutes.js";
import { badge, icon, tag } from "./widgets.js";

const PHASES = {
  pending: "The cluster is waiting to be built",
  deploying: "The cluster is being built",
  failed: "The cluster could not be built",
  deleting: "The cluster is being deleted",
  delete_failed: "The cluster could not be deleted",
};

export function readiness({ status, ready }) {
  return h(".badges", badge(status), tag(ready ? "cluster ready" : "cluster not ready"));
}

/** `nodes` is missing until the map has come. */
export function summary(cluster, nodes) {
  const [state, headline] = verdict(cluster, nodes ?? []);
  const blockers = cluster.ready_blockers.map((blocker) => h("li", prose(sentence(blocker))));
  return h(
    "section.panel.hero",
    { class: lookOf(state).tone, "aria-label": "Summary" },
    h(
      ".hero-main",
      h(".spread", readiness(cluster), retryDeleteButton(cluster)),
      h("h1", { "aria-live": "polite" }, headline),
      cluster.ready
        ? h("p.muted", whyReady(cluster))
        : h("ul.blockers", { "aria-label": "What keeps it from being ready" }, blockers),
    ),
    monitoring(cluster, nodes),
    h(
      ".tiles",
      NODE_STATUSES.map((status) => tile(status, cluster.counts[status])),
    ),
  );
}

function whyReady({ counts, status_message: message }) {
  if (counts.not_ready) return "The cluster is still ready: in no pool are over 2% failing and open to work.";
  return `${sentence(message)}, and every pool is running.`;
}

/** Trouble with the monitoring comes before the nodes', since it casts doubt on all that is said of them. */
function verdict({ status, counts, sources }, nodes) {
  const total = sum(Object.values(counts));
  const broken = sources.filter((source) => source.problem).map((source) => source.name);
  const silent = nodes.filter((node) => node.agent === "silent" && node.status !== "not_ready").length;
  const muted = nodes.filter((node) => healthOf(node) === "muted").length;
  const share = (some) => `${number(some)} of ${count(total, "node")} ${some === 1 ? "is" : "are"}`;
  if (PHASES[status]) return [status, PHASES[status]];
  if (broken.length) return ["warn", `Monitoring is impaired: ${broken.join(", ")}`];
  // A pool's warning counts the silent too, and its number must not seem to contradict the headline.
  const besides = silent ? `, and ${number(silent)} more ${silent === 1 ? "is" : "are"} silent` : "";
  if (counts.not_ready) return ["fail", `${share(counts.not_ready)} not ready${besides}`];
  if (silent) return ["warn", `${count(silent, "agent")} ${silent === 1 ? "is" : "are"} silent`];
  if (muted) return ["warn", `${count(muted, "node")} ${muted === 1 ? "has" : "have"} a muted finding`];
  if (!total) return ["unknown", "There are no nodes yet"];
  const state = nodes.length && nodes.every((node) => node.health === "unknown") ? "unknown" : status;
  if (counts.running < total) return [state, `${share(counts.running)} running`];
  return [state, total === 1 ? "The node is running" : `All ${count(total, "node")} are running`];
}

function monitoring(cluster, nodes) {
  const automation = read(path`clusters/${cluster.name}/automation`).data;
  return h(
    "section.monitoring",
    { "aria-label": "Monitoring" },
    h("h2", "Monitoring"),
    h(
      "ul",
      cluster.sources.map(sourceLine),
      nodes && agentsLine(nodes),
      automation && automationLine(automation),
    ),
  );
}

function sourceLine({ name, problem, unmatched, unmatched_hosts: hosts }) {
  if (problem || !unmatched) return line(problem ? "fail" : "ok", sentence(name), problem ?? "answers");
  const some = hosts.slice(0, 3).join(", ") + (hosts.length > 3 ? ", …" : "");
  return line("warn", sentence(name), `${count(unmatched, "signal")} about no known node: ${some}`);
}

function agentsLine(nodes) {
  const by = Object.groupBy(nodes, (node) => node.agent);
  const link = (agent, text) =>
    by[agent] && [" · ", h("a", { href: href({ page: "nodes", agent }) }, `${number(by[agent].length)} ${text}`)];
  const state = by.silent || by.unheard ? "warn" : by.reporting ? "ok" : "unknown";
  const reporting = `${number(by.reporting?.length ?? 0)} reporting`;
  return line(state, "Agents", [
    reporting,
    link("silent", "silent"),
    link("unheard", "unheard"),
    link("none", "missing"),
  ]);
}

function automationLine({ mode, tripped, waiting, mutes }) {
  const notes = [
    `${mode} mode`,
    tripped && "tripped",
    waiting.length && `${number(waiting.length)} waiting for budget`,
    mutes.length && `muted: ${mutedChecks(mutes)}`,
  ].filter(Boolean);
  const state = notes.length > 1 ? "warn" : mode === "observe" ? "skipped" : "ok";
  return line(state, "Automation", notes.join(" · "));
}

const line = (state, name, text) => h("li", { key: name }, icon(state, state), h("span", name), h("span.muted", text));

function tile(status, nodes) {
  const props = { class: !nodes && "none", href: href({ page: "nodes", status }) };
  return h("a.tile", props, h("span", icon(status), sentence(words(status))), h("strong", number(nodes)));
}
