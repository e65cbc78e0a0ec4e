// The token that this tab is signed in with. It is never a cookie, so no other site can make the browser send it.

import { redraw } from "./redraw.js";

const KEY = "nodeward.token";
const STORES = [sessionStorage, localStorage];

/** A new tab gets its token from an open one, so that it need not be saved. Another path may be another controller. */
const otherTabs = new BroadcastChannel(`${KEY} ${location.pathname}`);

class Session {
  /** Why the last token was not accepted. */
  refusal = null;
  #token = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  #lifetime = new AbortController();

  constructor() {
    otherTabs.onmessage = ({ data }) => this.#hear(data);
    if (!this.#token) otherTabs.postMessage({ wantsToken: true });
  }

  get token() {
    return this.#token;
  }

  /** Aborts when the token changes. What belongs to one user, such as a dialog, must end with it. */
  get signal() {
    return this.#lifetime.signal;
  }

  begin(token, { remember = false } = {}) {
    if (remember) localStorage.setItem(KEY, token);
    this.#use(token);
    otherTabs.postMessage({ token });
  }

  refuse(why) {
    this.refusal = why;
    redraw();
  }

  /** The controller no longer accepts this tab's token. Another that was saved is not at fault, and stays. */
  expire(why) {
    if (localStorage.getItem(KEY) === this.#token) localStorage.removeItem(KEY);
    this.#use(null);
    this.refuse(why);
  }

  /** In every tab, or a reload would be signed in again by one of them. */
  signOut() {
    otherTabs.postMessage({ signedOut: true });
    this.#forget();
  }

  #forget() {
    for (const store of STORES) store.removeItem(KEY);
    this.#use(null);
  }

  #hear({ wantsToken, token, signedOut }) {
    if (wantsToken && this.#token) otherTabs.postMessage({ token: this.#token });
    if (token && !this.#token && !this.refusal) this.#use(token);
    if (signedOut) this.#forget();
  }

  #use(token) {
    if (token) sessionStorage.setItem(KEY, token);
    else sessionStorage.removeItem(KEY);
    if (token !== this.#token) {
      this.#lifetime.abort();
      this.#lifetime = new AbortController();
    }
    this.#token = token;
    this.refusal = null;
    redraw();
  }
}

export const session = new Session();
