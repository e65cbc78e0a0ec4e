// Every state has a tone and a mark of its own, so that nothing is told by colour alone.
// A mark is a stroke in a 16 by 16 box. The icons and the map both draw it.

export const MARKS = {
  tick: "M4.8 8.3l2.2 2.2 4.2-4.8",
  cross: "M5.2 5.2l5.6 5.6M10.8 5.2l-5.6 5.6",
  pause: "M6 5v6M10 5v6",
  plus: "M8 4.8v6.4M4.8 8h6.4",
  minus: "M4.8 8h6.4",
  bang: "M8 4.5v4M8 11.4v.1",
  query: "M6.1 6.2a1.9 1.9 0 1 1 2.9 1.6c-.6.4-1 .7-1 1.3M8 11.7v.1",
  arrow: "M6.7 4.8l3.2 3.2-3.2 3.2",
  slash: "M10.6 5.4l-5.2 5.2",
  dot: "M8 7.95v.1",
};

const look = (tone, mark) => ({ tone, mark });

const LOOKS = {
  running: look("good", "tick"),
  ok: look("good", "tick"),
  succeeded: look("good", "tick"),
  not_ready: look("bad", "cross"),
  fail: look("bad", "cross"),
  failed: look("bad", "cross"),
  delete_failed: look("bad", "cross"),
  slow: look("warn", "bang"),
  warn: look("warn", "bang"),
  warning: look("warn", "bang"),
  muted: look("warn", "slash"),
  blocked: look("warn", "bang"),
  cordoned: look("held", "pause"),
  pending: look("busy", "plus"),
  provisioning: look("busy", "plus"),
  deploying: look("busy", "plus"),
  scaling: look("busy", "arrow"),
  in_progress: look("busy", "arrow"),
  deleting: look("idle", "minus"),
  cancelled: look("idle", "minus"),
  skipped: look("idle", "minus"),
  unknown: look("idle", "query"),
};

export const lookOf = (state) => LOOKS[state] ?? look("neutral", "dot");

export const NODE_STATUSES = ["running", "not_ready", "cordoned", "provisioning", "deleting"];

/** It does not pass, and the node's health leaves it out. */
const isHidden = (check) => check.muted && !["ok", "skipped"].includes(check.status);

/** A node's health, but `ok` must not rest on a mute. */
export const healthOf = (node) =>
  node.health === "ok" && (node.muted ?? node.checks.some(isHidden)) ? "muted" : node.health;

/** A node's status, but a running node whose health is in doubt must not look like a healthy one. */
export const stateOf = (node) =>
  node.status === "running" && healthOf(node) !== "ok" ? healthOf(node) : node.status;
