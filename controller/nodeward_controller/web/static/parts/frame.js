// What surrounds every page: where you are, who you are, and whether what you see is current.

import { h } from "../core/dom.js";
import { focusOn } from "../core/focus.js";
import { duration, sentence } from "../core/format.js";
import { connection } from "../core/live.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { otherTheme, switchTheme } from "../core/theme.js";
import { prose } from "./commands.js";
import { icon } from "./widgets.js";

const TABS = {
  overview: "Overview",
  nodes: "Nodes",
  incidents: "Incidents",
  tests: "Tests",
  operations: "Operations",
  activity: "Activity",
  report: "Report",
};
const LINK = {
  live: ["good", "Live", "Changes arrive as they happen"],
  polling: ["idle", "Polling", "With no event stream, the page asks every few seconds"],
  impaired: ["warn", "Impaired", "The controller answers, but cannot see all of the cluster"],
  stale: ["warn", "Stale"],
  lost: ["bad", "Offline"],
};

/** These mean the same in every cluster, so they outlast a switch. */
const PORTABLE = ["range", "show", "view", "status", "health", "agent", "kind", "actor"];

export const logo = () => [h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }), h("span", "Nodeward")];

export function frame({ clusters, cluster, place, me }, content, toasts) {
  const link = connection();
  const broken = cluster?.sources.filter((source) => source.problem) ?? [];
  const isCurrent = link.age === undefined;
  const [tone, label, meaning] = LINK[isCurrent && broken.length ? "impaired" : link.state];
  const top = h(
    "header.top",
    h("button.button.skip", { onclick: skip }, "Skip to the content"),
    h("a.logo", { href: "#", "aria-label": "Nodeward: all clusters" }, logo()),
    cluster && [switcher(clusters, cluster, place), tabs(place)],
    h(
      ".corner",
      h("span.link-state", { class: tone, title: meaning }, label),
      h("button.plain", { "aria-label": `Use the ${otherTheme()} theme`, onclick: switchTheme }, contrastIcon()),
      me && h("span.me", me.name, me.name !== me.role && h("span.muted", ` · ${me.role}`), confinement(me)),
      h("button.plain", { onclick: () => session.signOut() }, "Sign out"),
    ),
  );
  // Another key makes the page anew, so no filter may be in it: its field would lose the focus.
  const key = [place.cluster, place.page, place.page === "node" && place.node].join();
  const isOverview = tabOf(place) === "overview"; // whose headline says it
  return [
    h(".sticky", top, banner(link)),
    !isOverview && broken.map(impairment),
    h("main", { tabindex: -1, class: link.state }, h(".page", { key }, content)),
    toasts,
  ];
}

function skip() {
  focusOn(document.querySelector("[aria-label=Problems]") ?? document.querySelector("main"));
}

const tabOf = ({ page }) => (page === "node" ? "nodes" : Object.hasOwn(TABS, page) ? page : "overview");

const pageOf = (tab) => (tab === "overview" ? undefined : tab);

function switcher(clusters, cluster, place) {
  if (clusters.length === 1) return h("span.cluster-name", cluster.name);
  const option = ({ name, status }) =>
    h("option", { key: name, value: name }, status === "running" ? name : `${name} (${status})`);
  const kept = Object.fromEntries(PORTABLE.map((name) => [name, place[name]]));
  const go = (event) => (location.hash = href({ cluster: event.target.value, page: pageOf(tabOf(place)), ...kept }));
  return h("select.cluster-name", { "aria-label": "Cluster", value: cluster.name, onchange: go }, clusters.map(option));
}

function tabs(place) {
  const tab = ([name, text]) =>
    h("a", { href: href({ page: pageOf(name) }), "aria-current": name === tabOf(place) ? "page" : null }, text);
  return h("nav", { "aria-label": "Pages" }, Object.entries(TABS).map(tab));
}

/** The age is outside the alert, or a screen reader would say it every second. */
function banner({ state, age, why }) {
  if (age === undefined) return null;
  const lost = state === "lost";
  const alert = lost ? "No connection to the controller." : `Updates are late.${why ? ` ${sentence(why)}` : ""}`;
  return h(
    "p.banner",
    { class: lost ? "bad" : "warn" },
    icon(lost ? "fail" : "warn"),
    h(
      "span",
      h("strong", { role: "alert" }, alert),
      age > 0 && ` What you see is up to ${duration(age)} old.`,
      " Trying again.",
    ),
  );
}

/** Without it, a node that only cannot be heard would seem to be in trouble itself. */
function impairment({ name, problem }) {
  const text = [h("strong", `Monitoring is impaired: ${name}.`), " ", prose(sentence(problem)), "."];
  const consequence = " Until that is mended, nodes may be better or worse than they look here.";
  return h("p.banner.warn", { key: name, role: "status" }, icon("warn"), h("span", text, consequence));
}

function contrastIcon() {
  return h(
    "svg.glyph",
    { viewBox: "0 0 16 16", "aria-hidden": true },
    h("circle", { cx: 8, cy: 8, r: 6.25, fill: "none" }),
    h("path", { d: "M8 1.75a6.25 6.25 0 0 1 0 12.5z" }),
  );
}

function confinement({ only_cluster: cluster, only_pool: pool }) {
  return cluster && h("span.muted", ` · only ${pool ? `pool ${pool}` : cluster}`);
}
