// Confirming an order. The dialog shows the controller's dry run, and only what was shown can be confirmed.

import { post, Unreachable } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { refresh } from "../core/live.js";
import { complaint } from "../parts/widgets.js";
import { previewView } from "./preview.js";
import { track } from "./toasts.js";

const TYPING_PAUSE_MS = 250;
const REASON = {
  name: "reason",
  label: "Reason",
  type: "text",
  maxlength: 1000,
  placeholder: "For whoever finds this next",
};

/**
 * `order` has `title`, `about`, `verb`, `resource`, and may have `body`, `fields` (each an input's attributes, with a
 * `label`), `dangerous`, `phrase` (to be typed first), and `hasDryRun: false`.
 */
export function confirm(order) {
  new Confirmation({ fields: [], hasDryRun: true, ...order }).open();
}

class Confirmation {
  #dialog = document.createElement("dialog");
  #values;
  #typed = "";
  #dryRun = {};
  #timer;
  #failure;
  #sending = false;
  #key;

  constructor(order) {
    this.order = order;
    this.#values = Object.fromEntries(order.fields.map((field) => [field.name, field.value ?? false]));
  }

  open() {
    const close = () => this.#dialog.close();
    addEventListener("hashchange", close);
    this.#dialog.ariaLabel = this.order.title;
    this.#dialog.onclose = () => {
      removeEventListener("hashchange", close);
      clearTimeout(this.#timer);
      this.#dialog.remove();
    };
    document.body.append(this.#dialog);
    this.#rehearse(0);
    this.#dialog.showModal();
  }

  get #body() {
    return { ...this.order.body, ...this.#values };
  }

  get #canSend() {
    const { hasDryRun, phrase = "" } = this.order;
    return (!hasDryRun || this.#dryRun.data) && this.#typed === phrase && !this.#sending;
  }

  #rehearse(delay) {
    const dryRun = (this.#dryRun = {});
    clearTimeout(this.#timer);
    this.#draw();
    if (!this.order.hasDryRun) return;
    this.#timer = setTimeout(async () => {
      await post(this.order.resource, { ...this.#body, dry_run: true }).then(
        (data) => (dryRun.data = data),
        (error) => (dryRun.error = error),
      );
      this.#draw();
    }, delay);
  }

  #change(field, input) {
    this.#values[field.name] = { checkbox: input.checked, number: input.valueAsNumber }[field.type] ?? input.value;
    this.#key = this.#failure = undefined;
    if (field !== REASON) this.#rehearse(TYPING_PAUSE_MS);
  }

  async #send(event) {
    event.preventDefault();
    if (!this.#canSend) return;
    this.#key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    [this.#sending, this.#failure] = [true, undefined];
    this.#draw();
    try {
      const answer = await post(this.order.resource, this.#body, this.#key);
      if (answer.id) track(answer);
      refresh();
      this.#dialog.close();
    } catch (error) {
      const doubt = " The order may have arrived. Sending it again from here will not repeat it.";
      [this.#sending, this.#failure] = [false, error.message + (error instanceof Unreachable ? doubt : "")];
      this.#draw();
    }
  }

  #draw() {
    const { title, about, verb, fields, dangerous, phrase, hasDryRun } = this.order;
    const { entries = [], options = [] } = Object.groupBy(fields, ({ type }) =>
      type === "checkbox" ? "options" : "entries",
    );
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
      hasDryRun && previewView(this.#dryRun, () => this.#rehearse(0)),
      phrase && h("label.field", h("span", "Type ", h("code", phrase), " to confirm"), h("input", { oninput: type })),
      this.#failure && complaint(this.#failure),
      h(
        "footer",
        h("button.button", { type: "button", onclick: () => this.#dialog.close() }, "Back"),
        h("button.button", { class: dangerous ? "danger" : "primary", disabled: !this.#canSend }, verb),
      ),
    );
    render(this.#dialog, form);
  }

  #field(field) {
    const { label, value, ...attributes } = field;
    const oninput = (event) => this.#change(field, event.target);
    const input = h("input", { ...attributes, defaultValue: value, autocomplete: "off", oninput });
    return field.type === "checkbox" ? h("label.check", input, label) : h("label.field", h("span", label), input);
  }
}
