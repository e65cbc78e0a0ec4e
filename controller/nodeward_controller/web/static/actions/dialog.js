// Confirming an order. The dialog shows the controller's dry run, and only what was shown can be confirmed.

import { mayHaveArrived, post } from "../core/api.js";
import { hasCode } from "../core/causes.js";
import { h, render } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { refresh } from "../core/live.js";
import { session } from "../core/session.js";
import { icon } from "../parts/widgets.js";
import { Form } from "./form.js";
import { destroyed, previewView } from "./preview.js";
import { track } from "./toasts.js";

const TYPING_PAUSE_MS = 250;
const DOUBLE_CLICK_MS = 600;
const OUTDATED = "Nothing was done, as things changed after the dry run. Read the new one, and confirm again.";
const SENDING = "The order is on its way. Closing this does not call it off, and you will be told how it went.";
const DOUBT = "The order may have arrived. Sending it again from here will not repeat it.";

/**
 * `order` has `title`, `about`, `verb` and `resource`. It may have `body`, `fields` (see `Form`), `dangerous` and
 * `hasDryRun: false`. Its `subject` is the name to type if it `destroys`, or if its dry run shows that it would.
 */
export function confirm(order) {
  new Confirmation({ fields: [], hasDryRun: true, ...order }).open();
}

class Confirmation {
  #order;
  #form;
  #dialog = document.createElement("dialog");
  #signedOut = session.signal;
  /** `{body, data, error, former}`, where `former` is the last data that came before it. */
  #dryRun = {};
  #timer;
  #typed = "";
  #sending = false;
  /** What came of the last attempt to send: `{text, state}`. */
  #setback;
  #idempotencyKey;

  constructor(order) {
    this.#order = order;
    this.#form = new Form(order.fields, () => this.#edited());
    this.#dialog.ariaLabel = order.title;
  }

  open() {
    this.#rehearse(0);
    this.#show();
  }

  #show() {
    const shown = new AbortController();
    const close = () => this.#dialog.close();
    addEventListener("hashchange", close, { signal: shown.signal });
    this.#signedOut.addEventListener("abort", close, { signal: shown.signal });
    const tidy = () => {
      if (this.#dialog.open) return; // the event comes late, and a setback has brought it back by now
      shown.abort();
      clearTimeout(this.#timer);
      this.#dialog.remove();
    };
    this.#dialog.addEventListener("close", tidy, { signal: shown.signal });
    document.body.append(this.#dialog);
    this.#dialog.showModal();
  }

  /** The former one stands in while the next is on its way, so that the dialog does not jump at every key. */
  get #latest() {
    return this.#dryRun.data ?? this.#dryRun.former;
  }

  get #destroys() {
    return Boolean(this.#order.destroys) || (this.#latest !== undefined && destroyed(this.#latest) > 0);
  }

  get #canSend() {
    const isRehearsed = !this.#order.hasDryRun || this.#dryRun.data !== undefined;
    const isNamed = !this.#destroys || this.#typed.trim() === this.#order.subject;
    return isRehearsed && isNamed && !this.#sending;
  }

  #edited() {
    this.#idempotencyKey = undefined;
    this.#setback = undefined;
    this.#rehearse(TYPING_PAUSE_MS);
  }

  /** What is sent later is this dry run's own `body`, so the two cannot differ. */
  #rehearse(delay) {
    const dryRun = { body: { ...this.#order.body, ...this.#form.values }, former: this.#latest };
    this.#dryRun = dryRun;
    clearTimeout(this.#timer);
    if (this.#order.hasDryRun && this.#form.isComplete) this.#timer = setTimeout(() => this.#ask(dryRun), delay);
    this.#draw();
  }

  async #ask(dryRun) {
    const answer = await post(this.#order.resource, { ...dryRun.body, dry_run: true }).then(
      (data) => ({ data }),
      (error) => ({ error }),
    );
    if (dryRun !== this.#dryRun) return;
    const { data, former } = Object.assign(dryRun, answer);
    if (data) this.#form.offerWhatMatters(data);
    // A name that was typed for one machine does not confirm the loss of ten.
    if (data && former && destroyed(data) !== destroyed(former)) this.#typed = "";
    this.#draw();
  }

  async #send() {
    const { body, data } = this.#dryRun;
    this.#idempotencyKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#sending = true;
    this.#setback = undefined;
    this.#focus("[type=submit]"); // as the fields are about to be disabled
    this.#draw();
    try {
      const operation = await post(this.#order.resource, { ...body, if_digest: data?.digest }, this.#idempotencyKey);
      if (!this.#signedOut.aborted) track(operation);
      refresh();
      this.#dialog.close();
    } catch (error) {
      if (!this.#signedOut.aborted) this.#report(error);
    }
  }

  /** A dialog that was closed comes back. The focus goes to the news, where a key that is held down does nothing. */
  #report(error) {
    this.#sending = false;
    if (hasCode(error.cause, "do_something_else")) {
      this.#askAgain();
    } else {
      const text = sentence(error.message).replace(/\.?$/, ".");
      this.#setback = { state: "fail", text: mayHaveArrived(error) ? `${text} ${DOUBT}` : text };
      this.#draw();
    }
    if (!this.#dialog.open) this.#show();
    this.#focus(".notice");
  }

  /** Nothing that was meant for the old dry run may confirm the new one: no typed name, and no second click. */
  #askAgain() {
    this.#setback = { state: "warn", text: OUTDATED };
    this.#typed = "";
    this.#dryRun = {};
    this.#rehearse(DOUBLE_CLICK_MS);
  }

  #focus(selector) {
    this.#dialog.querySelector(selector).focus();
  }

  #draw() {
    const { title, about, hasDryRun } = this.#order;
    const submit = (event) => {
      event.preventDefault();
      if (this.#canSend) this.#send();
    };
    const retry = () => {
      this.#focus(".preview"); // as the button is about to go
      this.#rehearse(0);
    };
    const form = h(
      "form",
      { onsubmit: submit },
      h("h2", title),
      h("p.muted", about),
      this.#form.view({ disabled: this.#sending }),
      hasDryRun && this.#form.isComplete && previewView(this.#dryRun, retry),
      this.#destroys && this.#nameField(),
      this.#notice(),
      this.#footer(),
    );
    render(this.#dialog, form);
  }

  #nameField() {
    const oninput = (event) => {
      this.#typed = event.target.value;
      this.#draw();
    };
    const verbatim = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
    return h(
      "label.field",
      h("span", "Type ", h("code", this.#order.subject), " to confirm"),
      h("input", { ...verbatim, value: this.#typed, disabled: this.#sending, oninput }),
    );
  }

  #notice() {
    if (this.#sending) return h("p.muted", { key: "sending", role: "status" }, SENDING);
    const { state, text } = this.#setback ?? {};
    return text && h("p.notice", { class: state, role: "alert", tabindex: -1 }, icon(state), h("span", text));
  }

  /** With `disabled`, the button would drop the focus, and Tab would pass it by while a dry run is on its way. */
  #footer() {
    const { verb, dangerous } = this.#order;
    const tone = dangerous || this.#destroys ? "danger" : "primary";
    const send = { type: "submit", class: tone, "aria-disabled": !this.#canSend };
    return h(
      "footer",
      h("button.button", { type: "button", onclick: () => this.#dialog.close() }, this.#sending ? "Close" : "Back"),
      h("button.button", send, this.#sending ? "Sending…" : verb),
    );
  }
}
