// The token. It is never a cookie, so no other site can make the browser send it.

import { redraw } from "./redraw.js";

const KEY = "nodeward.token";

export const session = {
  /** Why the user was signed out, if it was not their wish. */
  refusal: null,

  get token() {
    return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  },

  signIn(token, { remember = false } = {}) {
    // Anything else cannot travel in a header, and the failure would look like a lost connection.
    if (!/^[ -~]+$/.test(token.trim())) return this.signOut("That is not a token: it is empty, or is not ASCII.");
    sessionStorage.removeItem(KEY);
    (remember ? localStorage : sessionStorage).setItem(KEY, token.trim());
    this.refusal = null;
    redraw();
  },

  signOut(refusal = null) {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
    this.refusal = refusal;
    redraw();
  },
};

const ROLES = ["viewer", "operator", "admin"];

/** Only decides which buttons show. The controller checks every request itself. */
export const may = (me, role) => ROLES.indexOf(me?.role) >= ROLES.indexOf(role);
