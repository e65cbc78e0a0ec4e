// What is wrong, grouped by cause: which nodes, why, since when, and what to do.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, sentence } from "../core/format.js";
import { read } from "../core/live.js";
import { amend, href, nodeHref } from "../core/route.js";
import { advice } from "./commands.js";
import { mutedChecks } from "./mutes.js";
import { empty, icon, loaded, panel, tag, when } from "./widgets.js";

const AT_FIRST = 6;
const NOT_CHECKS = ["agent", "scheduler", "unreachable"];

export function problemsPanel(cluster, showAll) {
  const reading = read(path`clusters/${cluster.name}/problems`);
  const view = ({ items }) => {
    if (!items.length) return empty(allClear(cluster));
    const toggle = () => amend({ problems: showAll ? undefined : "all" });
    const sorted = items.toSorted((a, b) => urgency(b) - urgency(a)); // stable, so the larger of equals is first
    return [
      h("ul.rows", sorted.slice(0, showAll ? Infinity : AT_FIRST).map(problem)),
      items.length > AT_FIRST &&
        h(
          "footer.pager",
          h("button.button.small", { onclick: toggle }, showAll ? "Show fewer" : `Show all ${items.length}`),
        ),
    ];
  };
  const nodes = reading.data?.items.flatMap((group) => group.nodes).length;
  return panel("Problems", { aside: nodes > 0 && h("span.muted.small", count(nodes, "node")) }, loaded(reading, view));
}

function allClear({ sources, mutes }) {
  if (sources.some((source) => source.problem)) return "None is known, but the monitoring is impaired.";
  return mutes.length ? `None, apart from what is muted: ${mutedChecks(mutes)}.` : "No node is failing.";
}

/** Broken nodes that work can still land on come first, and trouble with an agent alone comes last. */
const urgency = ({ check, schedulable }) => (check === "agent" ? 0 : schedulable ? 2 : 1);

function problem({ cause, check, fatal, rack, onset, nodes, hostlist, schedulable, claims, next_step: nextStep }) {
  const isAlone = nodes.length === 1;
  const isFault = check !== "agent";
  const open = schedulable === nodes.length ? "open to work" : `${number(schedulable)} open to work`;
  const notes = [!isAlone && count(nodes.length, "node"), rack && `rack ${rack}`].filter(Boolean);
  return h(
    "li.problem",
    { key: `${check} ${nodes[0]}` },
    isFault ? icon("fail", "fault") : icon("warn", "monitoring"),
    h(
      ".grow",
      h("p.title", { title: cause }, NOT_CHECKS.includes(check) ? sentence(cause) : `${check}: ${cause}`),
      h(
        ".spread",
        h("a.name", { href: isAlone ? nodeHref(nodes[0]) : href({ page: "nodes", q: hostlist }) }, hostlist),
        isFault &&
          h("span", fatal && tag("fatal", "bad"), schedulable ? tag(open, "warn") : tag("closed to work", "held")),
      ),
      h(
        "p.muted.small",
        notes.map((note) => `${note} · `),
        "began ",
        when(onset),
      ),
      claims.map(({ detail }) => h("p.caution", `Claim: ${detail}`)),
      nextStep && advice(nextStep),
    ),
  );
}
