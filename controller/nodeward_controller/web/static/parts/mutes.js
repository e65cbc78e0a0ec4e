// What is muted, so that a fleet which only looks well does not pass for one that is.

import { h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { icon, panel } from "./widgets.js";

export const mutedChecks = (mutes) => [...new Set(mutes.map((mute) => mute.check))].join(", ");

export function mutesPanel(mutes) {
  return mutes.length > 0 && panel("Muted", {}, h("ul.rows", mutes.map(row)));
}

function row({ summary, reason, actor, expires_in_seconds: left }) {
  const text = [h("strong", summary), h("p", reason), h("p.muted.small", `${actor} · ${duration(left)} left`)];
  return h("li", { key: summary }, icon("muted"), h(".grow", text));
}
