// What surrounds every page: where you are, who you are, and whether what you see is current.

import { h } from "../core/dom.js";
import { duration, sentence } from "../core/format.js";
import { connection } from "../core/live.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { otherTheme, switchTheme } from "../core/theme.js";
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
  stale: ["warn", "Stale"],
  lost: ["bad", "Offline"],
};

export const logo = () => [h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }), h("span", "Nodeward")];

export function frame({ clusters, cluster, place, me }, content, toasts) {
  const link = connection();
  const [tone, label, meaning] = LINK[link.state];
  const top = h(
    "header.top",
    h("a.logo", { href: "#", "aria-label": "Nodeward: all clusters" }, logo()),
    cluster && [switcher(clusters, cluster), tabs(place)],
    h(
      ".corner",
      h("span.link-state", { class: tone, title: meaning }, label),
      h("button.plain", { "aria-label": `Use the ${otherTheme()} theme`, onclick: switchTheme }, contrastIcon()),
      me && h("span.me", me.name, me.name !== me.role && h("span.muted", ` · ${me.role}`), confinement(me)),
      h("button.plain", { onclick: () => session.signOut() }, "Sign out"),
    ),
  );
  return [
    h(".sticky", top, banner(link)),
    h("main", { tabindex: -1, class: link.state }, h(".page", { key: `${place.page} ${place.node}` }, content)),
    toasts,
  ];
}

function switcher(clusters, cluster) {
  if (clusters.length === 1) return h("span.cluster-name", cluster.name);
  const option = ({ name, status }) =>
    h("option", { key: name, value: name }, status === "running" ? name : `${name} (${status})`);
  const go = (event) => (location.hash = href({ cluster: event.target.value }));
  return h("select.cluster-name", { "aria-label": "Cluster", value: cluster.name, onchange: go }, clusters.map(option));
}

function tabs({ page = "overview" }) {
  const current = page === "node" ? "nodes" : page;
  const tab = ([name, text]) =>
    h(
      "a",
      {
        href: href({ page: name === "overview" ? undefined : name }),
        "aria-current": name === current ? "page" : null,
      },
      text,
    );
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
