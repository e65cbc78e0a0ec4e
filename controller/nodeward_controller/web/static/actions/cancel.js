// What cancelling an operation would do. No dry run shows it, so the dialog has to say.

import { operationTitle } from "../parts/operations.js";

const HOLDS_STAY = "The holds that it placed stay, so its nodes stay closed until someone releases them.";
const RESIZE_UNDONE =
  "Machines that have not yet joined are destroyed. Nodes that were to leave, and still exist, return to service.";

const BY_KIND = new Map([
  ["planned-drain", "Before its time, its holds and its reservation go with it. After that they stay."],
  ["test", "The test is stopped, and the holds that it placed are released."],
  ["uncordon", "A hold that it has already released does not come back."],
  ["create", "Every machine that it has made so far is destroyed."],
  ["delete", "Its holds are released, and the cluster stays. Once it has begun to destroy machines, it is too late."],
  ["sunk-scale", "If the SunkCluster has the new count already, that count stays."],
  ...["scale", "replace", "apply", "pool-add", "pool-delete"].map((kind) => [kind, RESIZE_UNDONE]),
]);

/** These fail when their drain is cancelled, which is not the same as being cancelled themselves. */
const WITHOUT_ITS_DRAIN = new Map([
  ["maintain", "If the roll's work has not begun on the node, its hold is released."],
  ["planned-drain", HOLDS_STAY],
]);

/** A drain is a step of `whole`, its parent, unless that only sums up the drains of several nodes. */
export function effectOfCancelling(operation, whole) {
  const effect = ({ kind }) => BY_KIND.get(kind) ?? HOLDS_STAY;
  if (!whole || whole.kind === operation.kind) return effect(operation);
  const outcome = WITHOUT_ITS_DRAIN.get(whole.kind) ?? effect(whole);
  return `This is a step of “${operationTitle(whole)}”, which cannot go on without it. ${outcome}`;
}
