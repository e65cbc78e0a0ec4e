// Asking for a token.

import { signIn, signingIn } from "../actions/sign-in.js";
import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { logo } from "../parts/frame.js";
import { complaint } from "../parts/widgets.js";

const tokenField = () => document.querySelector(".sign-in [name=token]");

export function signInPage() {
  document.title = "Sign in · Nodeward";
  const attempt = signingIn();
  if (attempt && !attempt.byForm) return h("main.sign-in", h("p.empty.loading", "Signing in…"));
  if (!tokenField()) queueMicrotask(() => tokenField()?.focus()); // `autofocus` works only once in a document
  const input = { name: "token", type: "password", required: true, autocomplete: "current-password" };
  return h(
    "main.sign-in",
    h(
      "form.panel",
      { onsubmit: submit },
      h("h1.logo", logo()),
      h("p.muted", "Sign in with an API token, the same that the CLI reads from ", h("code", "NODEWARD_TOKEN"), "."),
      h("label.field", h("span", "Token"), h("input", { ...input, "aria-invalid": Boolean(session.refusal) })),
      h("label.check", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this browser"),
      session.refusal && complaint(session.refusal),
      h("button.button.primary", attempt ? "Signing in…" : "Sign in"),
    ),
  );
}

async function submit(event) {
  event.preventDefault();
  const { token, remember } = event.target.elements;
  await signIn(token.value, { remember: remember.checked, byForm: true });
  if (!session.refusal) return;
  token.focus();
  token.select(); // so that the next paste replaces it
}
