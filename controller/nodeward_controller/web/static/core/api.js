// Calls to the controller's HTTP API.

import { session } from "./session.js";

const READ_PATIENCE_MS = 10_000;
const WRITE_PATIENCE_MS = 60_000;

export const UNKNOWN_TOKEN = "The controller does not know that token. It may have expired, or been revoked.";

/** The controller answered, and said no. */
class Refusal extends Error {
  constructor(status, detail, cause) {
    super(detail, { cause });
    this.status = status;
  }
}

/** No answer came, or only a proxy's. */
export class Unreachable extends Error {
  constructor() {
    super("The controller does not answer.");
  }
}

/** Whether an order that failed in this way may have been carried out all the same. */
export const mayHaveArrived = (error) => error instanceof Unreachable || error.status === 504;

/** A template tag that escapes each value: path`clusters/${name}`. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function withQuery(resource, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === false));
  return given.size ? `${resource}?${given}` : resource;
}

export async function getText(resource) {
  const response = await request(resource, { signal: AbortSignal.timeout(READ_PATIENCE_MS) });
  return response.text().catch(unreachable);
}

/** Sent again under the same `key`, an order is not carried out again. */
export function post(resource, body, key) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  const signal = AbortSignal.timeout(WRITE_PATIENCE_MS);
  return json(request(resource, { method: "POST", headers, body: JSON.stringify(body), signal }));
}

export async function request(resource, { token = session.token, headers, ...options }) {
  const all = { ...options, cache: "no-store", headers: { Authorization: `Bearer ${token}`, ...headers } };
  const response = await fetch(`api/v1/${resource}`, all).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401 && token && token === session.token) session.expire(UNKNOWN_TOKEN);
  if (!response.headers.get("Content-Type")?.includes("problem+json")) {
    if (response.status >= 500) unreachable();
    throw new Refusal(response.status, `The request was refused with HTTP ${response.status}.`);
  }
  const { detail, cause } = await json(response);
  throw new Refusal(response.status, detail, cause);
}

const json = async (response) => (await response).json().catch(unreachable);

function unreachable() {
  throw new Unreachable();
}
