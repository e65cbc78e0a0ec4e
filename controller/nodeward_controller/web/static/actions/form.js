// The fields of an order's dialog, and what has been entered in them.

import { h } from "../core/dom.js";

const REASON = {
  name: "reason",
  label: "Reason",
  type: "text",
  maxlength: 1000,
  placeholder: "For whoever finds this next",
};

const isOption = (field) => field.type === "checkbox";

/**
 * A field is an input's attributes, with a `label`. One with `matters`, a test of a dry run, is offered from the first
 * dry run that passes it. One with `convert` sends what that makes of its text.
 */
export class Form {
  #fields;
  #onEdit;
  #entered = new Map();
  #offered = new Set();

  constructor(fields, onEdit) {
    this.#fields = [...fields.filter((field) => !isOption(field)), REASON, ...fields.filter(isOption)];
    this.#onEdit = onEdit;
    for (const field of fields) this.#entered.set(field, isOption(field) ? false : String(field.value ?? ""));
  }

  get isComplete() {
    return this.#fields.every((field) => !field.required || this.#entered.get(field) !== "");
  }

  /** For the order's body. It leaves out what is empty or was never offered. */
  get values() {
    const given = this.#shown.filter((field) => (this.#entered.get(field) ?? "") !== "");
    const convert = (field) => field.convert?.(this.#entered.get(field)) ?? this.#entered.get(field);
    return Object.fromEntries(given.map((field) => [field.name, convert(field)]));
  }

  offerWhatMatters(preview) {
    for (const field of this.#fields) if (field.matters?.(preview)) this.#offered.add(field);
  }

  view({ disabled }) {
    return this.#shown.map((field) => this.#input(field, disabled));
  }

  get #shown() {
    return this.#fields.filter((field) => !field.matters || this.#offered.has(field));
  }

  #input(field, disabled) {
    const { label, value, matters, convert, ...attributes } = field;
    const oninput = ({ target }) => {
      this.#entered.set(field, isOption(field) ? target.checked : target.value);
      this.#onEdit();
    };
    const input = h("input", { ...attributes, defaultValue: value, autocomplete: "off", disabled, oninput });
    const key = field.name; // or an option that is offered later would take over another's tick
    if (isOption(field)) return h("label.check", { key }, input, h("span", label));
    return h("label.field", { key }, h("span", label), input);
  }
}
