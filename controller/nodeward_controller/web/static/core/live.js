// What the page knows. A view calls `read` while it is drawn, and whatever the last drawing read is kept fresh:
// at once when the event stream has news, and on a timer for what changes without an event.

import { getText, Unreachable } from "./api.js";
import { redraw } from "./redraw.js";
import { session } from "./session.js";
import { EventStream } from "./stream.js";

const USUAL_SECONDS = 5;
const LEAST_GAP_MS = 500;
const STALE_AFTER_MS = 10_000;

class Reading {
  data;
  error;
  receivedAt;
  wanted = true;
  outdated = true;
  #text;
  #pending = false;
  #endedAt = 0;
  #took = 0;

  constructor(resource, every) {
    this.resource = resource;
    this.everyMs = every * 1000;
    this.followsEvents = every <= USUAL_SECONDS;
  }

  get isStale() {
    return Date.now() - this.receivedAt > this.everyMs + STALE_AFTER_MS;
  }

  async refreshIfDue() {
    // A controller that is slow to answer is asked less often, so that watching a storm does not feed it.
    const gap = Math.max(LEAST_GAP_MS, 3 * this.#took);
    const usual = this.error ? USUAL_SECONDS * 1000 : this.everyMs;
    const began = Date.now();
    if (this.#pending || Math.abs(began - this.#endedAt) < (this.outdated ? Math.min(gap, usual) : usual)) return;
    [this.#pending, this.outdated] = [true, false];
    try {
      const text = await getText(this.resource);
      if (text !== this.#text) this.data = JSON.parse(text); // the same answer stays the same object
      [this.#text, this.error, this.receivedAt] = [text, undefined, Date.now()];
    } catch (error) {
      this.error = error;
      if (error.status === 404) [this.data, this.#text, this.receivedAt] = [];
    }
    [this.#pending, this.#endedAt, this.#took] = [false, Date.now(), Date.now() - began];
    redraw();
  }
}

const readings = new Map();
let readAs;
let stream;

/** `{data, error, receivedAt}`. After a failure, the data is the last that came. `every` is in seconds. */
export function read(resource, { every = USUAL_SECONDS } = {}) {
  if (!readings.has(resource)) readings.set(resource, new Reading(resource, every));
  return Object.assign(readings.get(resource), { wanted: true });
}

/** Runs a drawing, fetches what it lacked, and forgets what it no longer reads. */
export function drawing(draw) {
  if (readAs !== session.token) {
    readAs = session.token;
    readings.clear();
    follow(undefined);
  }
  for (const reading of readings.values()) reading.wanted = false;
  draw();
  for (const [resource, reading] of readings) if (!reading.wanted) readings.delete(resource);
  refreshDue();
}

/** A hidden tab lets go of its stream, as a browser allows only six connections to one server. */
export function follow(cluster) {
  const wanted = document.hidden ? undefined : cluster;
  if (stream?.cluster === wanted) return;
  stream?.close();
  stream = wanted && new EventStream(wanted, refresh);
}

export function refresh() {
  for (const reading of readings.values()) reading.outdated ||= reading.followsEvents || Boolean(reading.error);
  refreshDue();
}

/** `state` is live, polling, stale or lost. For the last two, `age` is that of the oldest data, in seconds. */
export function connection() {
  const shown = [...readings.values()].filter((reading) => reading.wanted);
  const ageOf = (some) => Math.max(0, ...some.map((reading) => (Date.now() - reading.receivedAt) / 1000 || 0));
  const frequent = shown.filter((reading) => reading.followsEvents);
  if (frequent.length && frequent.every((reading) => reading.error instanceof Unreachable)) {
    return { state: "lost", age: ageOf(frequent) };
  }
  const stale = shown.filter((reading) => reading.isStale);
  if (stale.length) return { state: "stale", age: ageOf(stale), why: stale.find((each) => each.error)?.error.message };
  return { state: stream?.open ? "live" : "polling" };
}

function refreshDue() {
  for (const reading of readings.values()) reading.refreshIfDue();
}

setInterval(refreshDue, LEAST_GAP_MS / 2);
