// The notes that people leave on a node or an incident, and the form that leaves one.

import { path, post, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { read, refresh } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { may } from "../core/user.js";
import { aimed, prose } from "./commands.js";
import { incidentHref } from "./incidents.js";
import { changeOfMachine } from "./node-history.js";
import { complaint, loaded, panel, when } from "./widgets.js";

const LATEST = 10;

/** The last note that was sent: `{resource, pending, error}`. */
let attempt = {};

export function nodeNotes(cluster, node) {
  const change = changeOfMachine(cluster, node);
  const subject = ({ time, incident }) => [
    incident && [", on ", h("a", { href: incidentHref(incident) }, `incident ${incident}`)],
    change && new Date(time) < new Date(change.time) && ", about an earlier machine",
  ];
  const list = withQuery(path`clusters/${cluster.name}/notes`, { nodes: node, limit: LATEST });
  return notesPanel(list, path`clusters/${cluster.name}/nodes/${node}/notes`, `nodeward notes ${node}`, subject);
}

export function incidentNotes(cluster, id) {
  const resource = path`clusters/${cluster.name}/incidents/${id}/notes`;
  return notesPanel(withQuery(resource, { limit: LATEST }), resource, `nodeward notes --incident ${id}`);
}

/** `command` lists them all, and `subject` says what one note is about. */
function notesPanel(list, resource, command, subject) {
  const reading = read(list);
  const mayWrite = may("operator");
  const entry = (note) => {
    const origin = h("p.muted.small", `${note.actor}, `, when(note.time), subject?.(note));
    return h("li", h(".grow", h("p.note-text", note.text), origin));
  };
  const view = ({ items, next }) => [
    items.length > 0 && h("ul.rows.dense", items.map(entry)),
    next && h("p.empty", prose(`For earlier notes, run \`${command}\`.`, aimed)),
  ];
  const isShown = mayWrite || reading.data?.items.length > 0;
  return isShown && panel("Notes", {}, mayWrite && form(resource), loaded(reading, view));
}

function form(resource) {
  const error = attempt.resource === resource && attempt.error;
  const box = { name: "text", "aria-label": "Note", placeholder: "For whoever looks next", autocomplete: "off" };
  return h(
    "form.note-form",
    { key: resource, onsubmit: (event) => send(event, resource) },
    h("input", { ...box, required: true, maxlength: 1000 }),
    h("button.button", "Add note"),
    error && complaint(error.message),
  );
}

/** What was typed stays in the box until the controller has it. */
async function send(event, resource) {
  event.preventDefault();
  if (attempt.pending) return;
  const box = event.target.elements.text;
  const text = box.value;
  const own = (attempt = { resource, pending: true });
  try {
    await post(resource, { text });
    if (box.value === text) box.value = "";
    refresh();
  } catch (error) {
    own.error = error;
  }
  own.pending = false;
  redraw();
}
