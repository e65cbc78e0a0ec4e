// The small pieces that every page is made of.

import { h } from "../core/dom.js";
import { ago, fullTime, number, sentence, words } from "../core/format.js";
import { previousFragment } from "../core/history.js";
import { amend, href, nodeHref, placeOf, route } from "../core/route.js";
import { lookOf, MARKS, NODE_STATUSES } from "./looks.js";

/** The parameters that say what a page is about. The others only filter it. */
const SUBJECTS = ["cluster", "page", "incident", "operation"];

export function icon(state, label) {
  const { tone, mark } = lookOf(state);
  const naming = label ? { role: "img", "aria-label": words(label) } : { "aria-hidden": true };
  return h(
    "svg.icon",
    { class: tone, viewBox: "0 0 16 16", ...naming },
    h("rect", { width: 16, height: 16, rx: 4.5 }),
    h("path", { d: MARKS[mark] }),
  );
}

export const badge = (state, text = words(state)) => h("span.badge", { class: lookOf(state).tone }, icon(state), text);

export const tag = (text, tone) => h("span.tag", { class: tone }, text);

export const when = (time) => h("time", { datetime: time, title: fullTime(time) }, ago(time));

export const nodeLink = (name) => h("a.name", { href: nodeHref(name) }, name);

export const nodeLinks = (names) => names.map((name, index) => [index > 0 && ", ", nodeLink(name)]);

/** For what is read so seldom that it may lag behind the rest of the page. */
export const readAt = ({ receivedAt }) =>
  receivedAt && h("span.muted.small", "as of ", when(new Date(receivedAt).toISOString()));

/** A link up to `place`. If the user came from there, it is the browser's Back, and so keeps filters and scrolling. */
export function backLink(text, place) {
  const before = placeOf(previousFragment() ?? "");
  const target = placeOf(href(place));
  if (SUBJECTS.some((name) => before[name] !== target[name])) return h("a.back", { href: href(place) }, text);
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens elsewhere
    event.preventDefault();
    history.back();
  };
  return h("a.back", { href: previousFragment(), onclick }, text);
}

export const empty = (text) => h("p.empty", text);

export const complaint = (text) => h("p.complaint", { role: "alert" }, icon("fail"), h("span", sentence(text)));

export function panel(title, { aside, name = title } = {}, ...content) {
  return h("section.panel", { key: name, "aria-label": name }, h("header", h("h2", title), aside), content);
}

/** The view of a reading's data, or why there is none. */
export function loaded({ data, error }, view) {
  if (data) return view(data);
  if (!error) return h("p.empty.loading", "Loading…");
  const isCutOff = error.status === 400 && error.message.startsWith("cursor:");
  return [complaint(isCutOff ? "This link seems to have been cut short." : error.message), pager({})];
}

/** On a phone each row becomes a card, so every cell carries its heading. A column is `[heading, cell, class]`. */
export function table(columns, rows, keyOf) {
  const heading = ([title, , kind]) => h("th", { scope: "col", class: kind }, title);
  const cells = (row) => columns.map(([title, cell, kind]) => h("td", { "data-label": title, class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h(".table", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", body)));
}

export function facts(entries) {
  return h(
    "dl.facts",
    entries.filter(Boolean).map(([term, value]) => h("div", h("dt", term), h("dd", value))),
  );
}

/** Nodes by status, in proportion. */
export function statusBar(counts) {
  const present = NODE_STATUSES.filter((status) => counts[status]);
  const label = present.map((status) => `${number(counts[status])} ${words(status)}`).join(", ") || "no nodes";
  const parts = present.map((status) => h("span", { class: lookOf(status).tone, vars: { share: counts[status] } }));
  return h(".status-bar", { role: "img", "aria-label": label, title: label }, parts);
}

/** One of a few values for a parameter of the URL. */
export function choice(label, parameter, options, chosen) {
  const choose = (value) => amend({ [parameter]: value, cursor: undefined });
  const button = (value) => h("button", { "aria-pressed": value === chosen, onclick: () => choose(value) }, value);
  return h(".choice", { role: "group", "aria-label": label }, options.map(button));
}

/** Links through a list of the API, whose cursor is kept in the URL. */
export function pager({ next }) {
  const { cursor } = route();
  const link = (text, to) => h("a.button", { key: text, href: href({ ...route(), cursor: to }) }, text);
  return (cursor || next) && h("footer.pager", cursor && link("Newest", undefined), next && link("Older", next));
}
