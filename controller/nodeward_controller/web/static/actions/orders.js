// Every order that the dashboard can give, as a button that shows only to a role that may give it.

import { path } from "../core/api.js";
import { hasCode } from "../core/causes.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { compress } from "../core/hostlist.js";
import { read } from "../core/live.js";
import { may, me } from "../core/user.js";
import { effectOfCancelling } from "./cancel.js";
import { confirm } from "./dialog.js";

const option = (name, label, matters) => ({ name, label, matters, type: "checkbox" });

const someNode = (code) => (preview) => preview.nodes.some((node) => hasCode(node.cause, code));
const someWorkload = (code) => (preview) =>
  preview.nodes.some((node) => node.workloads.some((workload) => hasCode(workload.cause, code)));

/** A dry run says which of the CLI's flags a pod needs, so the option has to show it too. */
const flag = (name, label) => option(name, [label, " ", h("code.flag", `--${name.replaceAll("_", "-")}`)]);

const FORCE = flag("force", "Evict pods that nothing will recreate");
const DELETE_EMPTYDIR = flag("delete_emptydir_data", "Evict pods that keep data in an emptyDir");
const REQUEUE = option("requeue", "Requeue the Slurm jobs that can be", someWorkload("slurm_job"));
const EVICTIONS = [
  { ...FORCE, matters: someWorkload("needs_force") },
  { ...DELETE_EMPTYDIR, matters: someWorkload("needs_delete_emptydir") },
  option("evict_jobs", "Evict the pods of Jobs, and do not let them finish", someWorkload("job_pod")),
  REQUEUE,
];
const SKIP_VALIDATION = option("skip_validation", "Release without validating", someNode("would_validate_first"));

/** The browser gives a time with no zone, and means its own. */
const withZone = (typed) => new Date(typed).toISOString();
/** Without a `max`, the year takes six digits, and typing runs on into it. */
const time = (name, label) => ({ name, label, type: "datetime-local", max: "9999-12-31T23:59", convert: withZone });

const NODE_ORDERS = {
  cordon: { verb: "Cordon", about: "Keeps new work away. What is running goes on." },
  drain: {
    verb: "Drain",
    about: "Cordons, evicts pods and waits for jobs. It respects disruption budgets.",
    dangerous: true,
    fields: [FORCE, DELETE_EMPTYDIR, REQUEUE],
  },
  plan: {
    verb: "Plan drain",
    route: "drain",
    about: "Has the nodes empty by a set time, and leaves them in service for as long as that allows.",
    dangerous: true,
    fields: [
      { ...time("at", "Empty by, in your own time zone"), required: true },
      time("until", "Release at (optional)"),
      FORCE,
      DELETE_EMPTYDIR,
      REQUEUE,
    ],
  },
  uncordon: {
    verb: "Uncordon",
    about: "Releases your own hold and cancels its drain. Other holds stay.",
    fields: [option("external", "Also lift a cordon made outside Nodeward"), SKIP_VALIDATION],
  },
  repair: {
    verb: "Repair",
    about: "Climbs the repair ladder for the fault, validates the node and returns it. This can reboot the machine.",
    dangerous: true,
    fields: EVICTIONS,
  },
};

/** `describe` runs on the click, since a hostlist of thousands is too costly for every drawing. */
function button(label, describe, { role = "operator", name } = {}) {
  const props = { key: label, "aria-label": name, "aria-haspopup": "dialog", onclick: () => confirm(describe()) };
  return may(role) && h("button.button", props, label);
}

/** The names are those on screen at the click. A node that comes to match later is not included. */
export function nodeButtons(cluster, names, kinds) {
  const describe = (kind) => ({
    ...NODE_ORDERS[kind],
    title: `${NODE_ORDERS[kind].verb} ${names.length === 1 ? names[0] : count(names.length, "node")}`,
    resource: path`clusters/${cluster.name}/${NODE_ORDERS[kind].route ?? kind}`,
    subject: names.length === 1 ? names[0] : cluster.name,
    body: { nodes: [compress(names)] },
  });
  return cluster.schedulers.length > 0 && kinds.map((kind) => button(NODE_ORDERS[kind].verb, () => describe(kind)));
}

export function releaseButton(cluster, hold) {
  const order = {
    title: `Release the hold ${hold.name} on ${hold.node}`,
    about: "Work can land on the node again once it has no hold left.",
    verb: "Release",
    resource: path`clusters/${cluster.name}/nodes/${hold.node}/uncordon`,
    subject: hold.node,
    body: { hold: hold.name },
    fields: [SKIP_VALIDATION],
  };
  return button("Release", () => order, { name: `Release ${hold.name}` });
}

export function replaceButton(cluster, node) {
  const order = {
    title: `Replace ${node.name}`,
    about: "Drains the node, has a new machine join, and only then destroys this one.",
    verb: "Replace",
    destroys: true,
    subject: node.name,
    resource: path`clusters/${cluster.name}/nodes/${node.name}/replace`,
    fields: EVICTIONS,
  };
  return node.machine_id && button("Replace", () => order);
}

export function scaleButton(cluster, pool) {
  const limits = { min: pool.min_count ?? 0, max: pool.max_count, required: true };
  const size = { name: "count", label: "Nodes", type: "number", value: pool.node_count, convert: Number, ...limits };
  const order = {
    title: `Scale pool ${pool.name}`,
    about:
      pool.managed_by === "sunk"
        ? "Sets the pool's count in the SunkCluster. SUNK then adds or removes the nodes."
        : "Nodes that leave are drained, then destroyed.",
    verb: "Scale",
    subject: pool.name,
    resource: path`clusters/${cluster.name}/pools/${pool.name}/scale`,
    fields: [size, ...EVICTIONS],
  };
  return ["nodeward", "sunk"].includes(pool.managed_by) && button("Scale", () => order, { name: `Scale ${pool.name}` });
}

export function retryDeleteButton(cluster) {
  const order = {
    title: `Delete cluster ${cluster.name}`,
    about: "The last attempt failed, and every machine still exists. This destroys them all.",
    verb: "Delete",
    destroys: true,
    subject: cluster.name,
    resource: path`clusters/${cluster.name}/delete`,
    fields: [option("destroy_workloads", "Destroy the machines even if work is running on them")],
  };
  const isOffered = cluster.status === "delete_failed" && !me()?.only_pool;
  return isOffered && button("Retry delete", () => order, { role: "admin" });
}

export function cancelButton(operation, title) {
  if (operation.finished_at) return null;
  const hasParent = operation.kind === "drain" && operation.parent;
  const whole = hasParent ? read(path`operations/${operation.parent}`, { every: 300 }) : {};
  const order = {
    title: `Cancel: ${title}`,
    about: effectOfCancelling(operation, whole.data),
    verb: "Cancel the operation",
    dangerous: true,
    hasDryRun: false,
    resource: path`operations/${operation.id}/cancel`,
  };
  const isKnown = !hasParent || whole.data || whole.error;
  return isKnown && button("Cancel", () => order, { name: `Cancel ${title}` });
}
