// What the page knows. A view calls `read` while it is drawn, and whatever the last drawing read is kept fresh:
// at once when the event stream has news, and on a timer for what changes without an event.

import { getText, Unreachable } from "./api.js";
import { redraw } from "./redraw.js";
import { session } from "./session.js";
import { EventStream } from "./stream.js";

const USUAL_SECONDS = 5;
const LEAST_GAP_MS = 500;
const STALE_AFTER_MS = 10_000;
const LOST_AFTER_MS = 10_000;
const LEAST_WAIT_MS = 4_000; // a tab that has just woken has heard nothing either, but has not yet waited

/** When the controller last answered any read, even with a refusal. */
let answeredAt = Date.now();

class Reading {
  data;
  error;
  receivedAt;
  wanted = true;
  outdated = true;
  #text;
  #askedAt;
  #leastGapMs;
  #endedAt = 0;
  #took = 0;

  constructor(resource, { every = USUAL_SECONDS, soonest }) {
    this.resource = resource;
    this.everyMs = every * 1000;
    this.isFrequent = every <= USUAL_SECONDS;
    this.followsEvents = this.isFrequent || soonest !== undefined;
    this.#leastGapMs = soonest * 1000 || LEAST_GAP_MS;
  }

  get isUnanswered() {
    return Date.now() - this.#askedAt > LEAST_WAIT_MS;
  }

  get isStale() {
    return Date.now() - this.receivedAt > this.everyMs + STALE_AFTER_MS;
  }

  async refreshIfDue() {
    // A controller that is slow to answer is asked less often, so that watching a storm does not feed it.
    const gap = this.#leastGapMs * Math.max(1, (3 * this.#took) / LEAST_GAP_MS);
    const usual = this.error ? USUAL_SECONDS * 1000 : this.everyMs;
    const began = Date.now();
    if (this.#askedAt || Math.abs(began - this.#endedAt) < (this.outdated ? Math.min(gap, usual) : usual)) return;
    [this.#askedAt, this.outdated] = [began, false];
    try {
      const text = await getText(this.resource);
      if (text !== this.#text) this.data = JSON.parse(text); // the same answer stays the same object
      [this.#text, this.error, this.receivedAt] = [text, undefined, Date.now()];
    } catch (error) {
      this.error = error;
      if (error.status === 404) [this.data, this.#text, this.receivedAt] = [];
    }
    [this.#askedAt, this.#endedAt, this.#took] = [undefined, Date.now(), Date.now() - began];
    if (!(this.error instanceof Unreachable)) answeredAt = Date.now();
    redraw();
  }
}

const readings = new Map();
let readAs;
let stream;

/**
 * `{data, error, receivedAt}`. After a failure, the data is the last that came. It is read `every` so many seconds.
 * What is read less often than usual follows events only if it says how many seconds apart at the `soonest`.
 */
export function read(resource, pace = {}) {
  if (!readings.has(resource)) readings.set(resource, new Reading(resource, pace));
  return Object.assign(readings.get(resource), { wanted: true });
}

export const isLoading = () => [...readings.values()].some(({ wanted, data, error }) => wanted && !data && !error);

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
  const frequent = shown.filter((reading) => reading.isFrequent);
  const isDown = frequent.length > 0 && frequent.every((reading) => reading.error instanceof Unreachable);
  const isFrozen = Date.now() - answeredAt > LOST_AFTER_MS && frequent.some((reading) => reading.isUnanswered);
  if (isDown || isFrozen) return { state: "lost", age: ageOf(shown) };
  const stale = shown.filter((reading) => reading.isStale);
  if (stale.length) return { state: "stale", age: ageOf(shown), why: stale.find((each) => each.error)?.error.message };
  return { state: stream?.open ? "live" : "polling" };
}

function refreshDue() {
  for (const reading of readings.values()) reading.refreshIfDue();
}

setInterval(refreshDue, LEAST_GAP_MS / 2);
