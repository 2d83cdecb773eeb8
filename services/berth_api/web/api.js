// Requests to the api. Paths are relative, so the page works behind a proxy's prefix.

import { withQuery } from "./address.js";
import { authorization, session } from "./token.js";

const TIMEOUT_MS = 60_000;
const DATA = "data: ";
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

async function readJson(path, query, signal, headers) {
  let response, body;
  try {
    const either = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)].filter(Boolean));
    response = await fetch(withQuery(path, query), { headers, signal: either });
    body = await response.json();
  } catch {
    throw new ApiError(SILENT);
  }
  if (!response.ok) throw new ApiError(body.error ?? SILENT, response.status, body);
  return body;
}

export async function get(path, query, signal) {
  try {
    return await readJson(path, query, signal, authorization());
  } catch (error) {
    if (!signal.aborted && (error.status === 401 || error.status === 403))
      session.dispatchEvent(new CustomEvent("refused", { detail: error }));
    throw error;
  }
}

/** Throws unless the token may read. The document needs that right, and no database. */
export const tryToken = (token) => readJson("openapi.json", {}, null, authorization(token));

/**
 * Follows server-sent events until they end. An EventSource could not send the token's header.
 * Gives the api's refusal, if that was the end.
 */
export async function follow(path, query, signal, { onOpen, onEvent }) {
  try {
    const response = await fetch(withQuery(path, query), { headers: authorization(), signal });
    if (!response.ok) return new ApiError((await response.json()).error, response.status);
    onOpen();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read; !(read = await reader.read()).done; ) {
      const lines = (unfinished + read.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines)
        if (line.startsWith(DATA)) onEvent(JSON.parse(line.slice(DATA.length)));
    }
  } catch {
    // A broken connection is an end like any other.
  }
  return null;
}
