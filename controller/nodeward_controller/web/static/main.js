// Draws the page that the URL names, again and again.

import { signIn } from "./actions/sign-in.js";
import { toasts } from "./actions/toasts.js";
import { render } from "./core/dom.js";
import { keepingFocus } from "./core/focus.js";
import { keepingPlace } from "./core/history.js";
import { drawing, follow, read, refresh } from "./core/live.js";
import { drawWith, redraw } from "./core/redraw.js";
import { amend, href, route } from "./core/route.js";
import { session } from "./core/session.js";
import { theme } from "./core/theme.js";
import { me } from "./core/user.js";
import { activityPage } from "./pages/activity.js";
import { clustersPage } from "./pages/clusters.js";
import { incidentsPage } from "./pages/incidents.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { operationsPage } from "./pages/operations.js";
import { overviewPage } from "./pages/overview.js";
import { reportPage } from "./pages/report.js";
import { signInPage } from "./pages/sign-in.js";
import { testsPage } from "./pages/tests.js";
import { frame } from "./parts/frame.js";
import { loaded } from "./parts/widgets.js";

const PAGES = new Map([
  ["nodes", nodesPage],
  ["node", nodePage],
  ["incidents", incidentsPage],
  ["tests", testsPage],
  ["operations", operationsPage],
  ["activity", activityPage],
  ["report", reportPage],
]);

function signedIn() {
  const reading = read("clusters");
  const clusters = reading.data?.items ?? [];
  if (!route().cluster && clusters.length === 1) amend({ cluster: clusters[0].name });
  const place = route();
  const cluster = clusters.find((each) => each.name === place.cluster);
  follow(cluster?.name);
  document.title = title(cluster, place);
  const page = PAGES.get(place.page) ?? overviewPage;
  const content = loaded(reading, () => (cluster ? page(cluster, place) : withoutCluster(clusters, place)));
  return frame({ clusters, cluster, place, me: me() }, content, toasts());
}

function withoutCluster(clusters, place) {
  const isFeed = place.cluster && place.page === "activity";
  return isFeed ? activityPage({ name: place.cluster }, place) : clustersPage(clusters, place.cluster);
}

/** The count leads, so that it shows on a tab in the background. */
function title(cluster, place) {
  const failing = cluster?.counts.not_ready;
  return (failing ? `(${failing}) ` : "") + [place.node, cluster?.name, "Nodeward"].filter(Boolean).join(" · ");
}

/** A link can sign in. Its token must not stay in the address bar or the history. */
function takeToken() {
  const { token } = route();
  if (token === undefined) return;
  signIn(token);
  amend({ token: undefined });
}

function navigated() {
  takeToken();
  redraw();
}

function searchOnSlash(event) {
  if (event.key !== "/" || event.target.closest("input, select, dialog") || !route().cluster) return;
  event.preventDefault();
  if (route().page !== "nodes") history.pushState(null, "", href({ page: "nodes" }));
  redraw();
  queueMicrotask(() => document.querySelector("input[type=search]")?.focus());
}

takeToken();
addEventListener("hashchange", navigated);
addEventListener("keydown", searchOnSlash);
addEventListener("online", refresh);
document.addEventListener("visibilitychange", refresh);
setInterval(redraw, 1000); // ages move on even when nothing arrives

drawWith(() => {
  document.documentElement.dataset.theme = theme();
  const draw = () => render(document.getElementById("app"), session.token ? signedIn() : signInPage());
  drawing(() => keepingPlace(() => keepingFocus(draw)));
});
