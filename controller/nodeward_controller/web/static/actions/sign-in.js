// Signing in. A token is tried before it is used, so that a bad one displaces no good one.

import { request, UNKNOWN_TOKEN } from "../core/api.js";
import { session } from "../core/session.js";

const PATIENCE_MS = 10_000;

let attempt;

/** The attempt that waits for the controller's answer, if any. */
export const signingIn = () => attempt;

/** If the token is refused, `session.refusal` says why. Of attempts that overlap, the last one counts. */
export async function signIn(text, { remember = false, byForm = false } = {}) {
  const token = text.trim();
  const own = { byForm };
  attempt = own;
  session.refuse(null);
  const objection = await objectionTo(token);
  if (attempt !== own) return;
  attempt = undefined;
  if (objection) session.refuse(objection);
  else session.begin(token, { remember });
}

/** A controller that is down has none: the page then says so, and a link's token is not lost. */
async function objectionTo(token) {
  // Anything else cannot travel in a header, and the failure would look like a lost connection.
  if (!/^[ -~]+$/.test(token)) return "That is not a token: it is empty, or is not ASCII.";
  try {
    await request("whoami", { token, signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch (error) {
    if (error.status === 401) return UNKNOWN_TOKEN;
    if (error.status < 500) return error.message;
  }
  return null;
}
