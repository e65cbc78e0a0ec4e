// Asking for a token.

import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { logo } from "../parts/frame.js";
import { complaint } from "../parts/widgets.js";

export function signInPage() {
  document.title = "Sign in · Nodeward";
  const input = { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" };
  return h(
    "main.sign-in",
    h(
      "form.panel",
      { onsubmit: submit },
      h("h1.logo", logo()),
      h("p.muted", "Sign in with an API token, the same that the CLI reads from ", h("code", "NODEWARD_TOKEN"), "."),
      h("label.field", h("span", "Token"), h("input", input)),
      h("label.check", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this browser"),
      session.refusal && complaint(session.refusal),
      h("button.button.primary", "Sign in"),
    ),
  );
}

function submit(event) {
  event.preventDefault();
  const { token, remember } = event.target.elements;
  session.signIn(token.value, { remember: remember.checked });
}
