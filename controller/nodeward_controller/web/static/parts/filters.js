// The fields that narrow a list. Each sets the URL's parameter of its name, and starts the list from its beginning.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { amend, href, route } from "../core/route.js";
import { loaded } from "./widgets.js";

const setting = (name) => (event) => amend({ [name]: event.target.value, cursor: undefined, from: undefined });

function labelled(name, label, tag, props, ...children) {
  const [id, value] = [`filter-${name}`, route()[name] ?? ""];
  const field = h(tag, { id, value, class: value && "set", ...props }, children);
  return h(".filter", { key: name }, h("label", { for: id }, label), field);
}

/** `suggestions` are offered as one types. */
export function textFilter(name, label, { suggestions, ...props } = {}) {
  const list = suggestions && `suggested-${name}`;
  const plain = { type: "text", spellcheck: "false", autocapitalize: "none", autocomplete: "off" };
  const options = suggestions?.map((value) => h("option", { key: value, value }));
  return [
    labelled(name, label, "input", { ...plain, list, oninput: setting(name), ...props }),
    list && h("datalist", { key: list, id: list }, options),
  ];
}

export function selectFilter(name, label, values, spell = String) {
  const offered = [...new Set([...values, route()[name]])].filter(Boolean);
  const options = offered.map((value) => h("option", { key: value, value }, spell(value)));
  const any = h("option", { value: "" }, "any");
  return offered.length > 0 && labelled(name, label, "select", { onchange: setting(name) }, any, options);
}

export function filterBar(isFiltered, ...filters) {
  const clear = isFiltered && h("a.button", { href: href({ page: route().page }) }, "Clear");
  return h(".filters", { role: "search" }, filters, clear);
}

/** As `loaded`. The controller refuses a name that is still half typed, and that is no cause for alarm. */
export function filtered(reading, view) {
  const isRefused = [400, 404].includes(reading.error?.status) && !route().cursor;
  return isRefused ? h("p.empty", { role: "status" }, sentence(reading.error.message)) : loaded(reading, view);
}
