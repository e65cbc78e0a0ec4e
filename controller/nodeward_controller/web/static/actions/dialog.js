// Confirming an order. The dialog shows the controller's dry run, and only what was shown can be confirmed.

import { post, Unreachable } from "../core/api.js";
import { hasCode } from "../core/causes.js";
import { h, render } from "../core/dom.js";
import { refresh } from "../core/live.js";
import { complaint, icon } from "../parts/widgets.js";
import { destroyed, previewView } from "./preview.js";
import { track } from "./toasts.js";

const TYPING_PAUSE_MS = 250;
const DOUBLE_CLICK_MS = 600;
const OUTDATED = "Nothing was done, as things changed after the dry run. Read the new one, and confirm again.";
const REASON = {
  name: "reason",
  label: "Reason",
  type: "text",
  maxlength: 1000,
  placeholder: "For whoever finds this next",
};

/**
 * `order` has `title`, `about`, `verb`, `resource`, and may have `body`, `fields` (each an input's attributes, with a
 * `label`), `dangerous`, `phrase` (to be typed first), and `hasDryRun: false`. A field with `matters`, a test of a
 * dry run, is offered from the first one that passes it. One with `convert` sends what that makes of its value.
 */
export function confirm(order) {
  new Confirmation({ fields: [], hasDryRun: true, ...order }).open();
}

class Confirmation {
  #dialog = document.createElement("dialog");
  #values;
  #typed = "";
  #dryRun = {};
  #offered = new Set();
  #outdated = false;
  #timer;
  #failure;
  #sending = false;
  #key;

  constructor(order) {
    this.order = order;
    this.#values = Object.fromEntries(order.fields.map((field) => [field.name, field.value ?? false]));
  }

  open() {
    this.#rehearse(0);
    this.#show();
  }

  #show() {
    const close = () => this.#dialog.close();
    addEventListener("hashchange", close);
    this.#dialog.ariaLabel = this.order.title;
    this.#dialog.onclose = () => {
      removeEventListener("hashchange", close);
      clearTimeout(this.#timer);
      this.#dialog.remove();
    };
    document.body.append(this.#dialog);
    this.#dialog.showModal();
  }

  get #lacksInput() {
    return this.order.fields.some((field) => field.required && this.#values[field.name] === "");
  }

  get #canSend() {
    const { hasDryRun, phrase = "" } = this.order;
    return (!hasDryRun || this.#dryRun.data) && this.#typed === phrase && !this.#sending;
  }

  /** What is sent later is this dry run's own `body`, so the two cannot differ. */
  #rehearse(delay) {
    const former = this.#dryRun.data ?? this.#dryRun.former;
    const dryRun = (this.#dryRun = { body: { ...this.order.body, ...this.#valuesToSend() }, former });
    clearTimeout(this.#timer);
    this.#draw();
    if (!this.order.hasDryRun || this.#lacksInput) return;
    this.#timer = setTimeout(async () => {
      await post(this.order.resource, { ...dryRun.body, dry_run: true }).then(
        (data) => (dryRun.data = data),
        (error) => (dryRun.error = error),
      );
      const { data } = this.#dryRun;
      for (const field of this.order.fields) if (data && field.matters?.(data)) this.#offered.add(field);
      this.#draw();
    }, delay);
  }

  #valuesToSend() {
    const entry = ({ name, convert = (value) => value }) => [name, convert(this.#values[name])];
    return { ...this.#values, ...Object.fromEntries(this.order.fields.map(entry)) };
  }

  #change(field, input) {
    this.#values[field.name] = { checkbox: input.checked, number: input.valueAsNumber }[field.type] ?? input.value;
    this.#key = this.#failure = undefined;
    this.#rehearse(TYPING_PAUSE_MS);
  }

  async #send(event) {
    event.preventDefault();
    if (!this.#canSend) return;
    const { body, data } = this.#dryRun;
    this.#key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    [this.#sending, this.#failure, this.#outdated] = [true, undefined, false];
    this.#draw();
    try {
      const answer = await post(this.order.resource, { ...body, if_digest: data?.digest }, this.#key);
      if (answer.id) track(answer);
      refresh();
      this.#dialog.close();
    } catch (error) {
      this.#sending = false;
      if (hasCode(error.cause, "do_something_else")) return this.#askAgain();
      const doubt = " The order may have arrived. Sending it again from here will not repeat it.";
      this.#failure = error.message + (error instanceof Unreachable ? doubt : "");
      this.#draw();
    }
  }

  /** Nothing that was meant for the old dry run may confirm the new one: no phrase, second click or held Enter. */
  #askAgain() {
    [this.#outdated, this.#typed, this.#dryRun] = [true, "", {}];
    this.#rehearse(DOUBLE_CLICK_MS);
    if (!this.#dialog.open) this.#show();
    this.#dialog.querySelector(".notice").focus();
  }

  #draw() {
    const { title, about, verb, fields, dangerous, phrase, hasDryRun } = this.order;
    const shown = fields.filter((field) => !field.matters || this.#offered.has(field));
    const { entries = [], options = [] } = Object.groupBy(shown, ({ type }) =>
      type === "checkbox" ? "options" : "entries",
    );
    const isGrave = dangerous || (this.#dryRun.data && destroyed(this.#dryRun.data) > 0);
    const type = (event) => {
      this.#typed = event.target.value;
      this.#draw();
    };
    const form = h(
      "form",
      { onsubmit: (event) => this.#send(event) },
      h("h2", title),
      h("p.muted", about),
      [...entries, REASON, ...options].map((field) => this.#field(field)),
      this.#outdated && h("p.notice", { role: "alert", tabindex: -1 }, icon("warn"), OUTDATED),
      hasDryRun && !this.#lacksInput && previewView(this.#dryRun, () => this.#rehearse(0)),
      phrase &&
        h(
          "label.field",
          h("span", "Type ", h("code", phrase), " to confirm"),
          h("input", { value: this.#typed, oninput: type }),
        ),
      this.#failure && complaint(this.#failure),
      h(
        "footer",
        h("button.button", { type: "button", onclick: () => this.#dialog.close() }, "Back"),
        h("button.button", { class: isGrave ? "danger" : "primary", disabled: !this.#canSend }, verb),
      ),
    );
    render(this.#dialog, form);
  }

  #field(field) {
    const { label, value, matters, convert, ...attributes } = field;
    const oninput = (event) => this.#change(field, event.target);
    const input = h("input", { ...attributes, defaultValue: value, autocomplete: "off", oninput });
    const key = field.name; // or an option that is offered later would take over another's tick
    if (field.type === "checkbox") return h("label.check", { key }, input, label);
    return h("label.field", { key }, h("span", label), input);
  }
}
