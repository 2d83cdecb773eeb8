// Requests to the api. Paths are relative, so the page works behind a proxy's prefix.

import { withQuery } from "./address.js";

const TIMEOUT_MS = 60_000;
const SILENT = "The server does not answer.";

export class ApiError extends Error {
  constructor(message, status = 0, body = null) {
    super(message);
    this.status = status;
    this.body = body;
  }

  /** Whether the same request may work later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status > 500;
  }
}

export async function get(path, query, signal) {
  let response, body;
  try {
    const either = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
    response = await fetch(withQuery(path, query), { signal: either });
    body = await response.json();
  } catch {
    throw new ApiError(SILENT);
  }
  if (!response.ok) throw new ApiError(body.error ?? SILENT, response.status, body);
  return body;
}
