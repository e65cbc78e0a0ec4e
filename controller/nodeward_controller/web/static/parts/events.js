// Entries of the activity feed.

import { h } from "../core/dom.js";
import { nodeHref } from "../core/route.js";
import { aimed, prose } from "./commands.js";
import { empty, icon, when } from "./widgets.js";

const STATES = {
  "check.failed": "fail",
  "check.recovered": "ok",
  "check.still_failing": "fail",
  "check.unknown": "unknown",
  "agent.silent": "unknown",
  "agent.returned": "ok",
  "agent.conflict": "warn",
  "automation.tripped": "warn",
  "hold.placed": "cordoned",
  "hold.contested": "warn",
  "operation.blocked": "blocked",
  "operation.succeeded": "succeeded",
  "operation.failed": "failed",
  "fault.confirmed": "fail",
  "repair.attempt": "in_progress",
  "repair.needs_person": "warn",
  "gpu.moved": "warn",
  "gpu.replaced": "provisioning",
};

export const stateOfEvent = ({ kind, data }) => STATES[kind] ?? data.status;

export function eventList(events, { linked = true, none = "Nothing has happened." } = {}) {
  if (!events.length) return empty(none);
  return h(
    "ol.events",
    events.map((event) => entry(event, linked)),
  );
}

function entry({ id, time, actor, kind, message, node, data }, linked) {
  const isQuoted = (command) => [data?.text, data?.reason].some((words) => words?.includes?.(command));
  const told = prose(message, (command) => (isQuoted(command) ? command : aimed(command)));
  const text = linked && node ? h("a", { href: nodeHref(node) }, told) : told;
  return h(
    "li",
    { key: id },
    icon(stateOfEvent({ kind, data })),
    h("p.grow", text),
    h("span.meta", h("span.kind", kind), h("span.actor", actor), when(time)),
  );
}
