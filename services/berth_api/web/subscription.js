// The newest events, however fast they come and however long the page stays open.

import { ApiError, follow, get } from "./api.js";
import { asGang, hasRow, joinGang, noteBind, showsGangs } from "./decision-rows.js";

export const ROWS_MAX = 200;
const BINDS_MAX = 2000;
const RETRY_MS = 3000;

function trim(map, sizeMax) {
  if (map.size > sizeMax) map.delete(map.keys().next().value);
}

/**
 * Each connection reads the history's newest page, and follows the stream from where that page
 * ends. So no event is missed or repeated, and there is never a backlog to work through.
 * A hidden tab disconnects, because a browser allows only six connections to a server.
 */
export class Subscription {
  /** By event id, oldest first. */
  events = new Map();
  /** Bind results by decision id. */
  binds = new Map();
  /** How many decisions have arrived since the first page. */
  decided = 0;
  live = false;
  error = null;
  #filters;
  #connection = new AbortController();
  #hasBegun = false;
  #newest = null;

  constructor(filters, signal) {
    this.#filters = filters;
    signal.addEventListener("abort", () => this.#connection.abort());
    document.addEventListener("visibilitychange", () => this.#connect(), { signal });
    this.#connect();
  }

  async #connect() {
    this.#connection.abort();
    this.live = false;
    if (document.hidden) return;
    const { signal } = (this.#connection = new AbortController());
    try {
      const page = await get("v1/history", { ...this.#filters, limit: ROWS_MAX }, signal);
      this.#restart(page.items);
      await follow("v1/events", this.#filters, page.last_event_id, signal, {
        onEvent: (event) => this.#add(event, true),
        onLife: () => Object.assign(this, { live: true, error: null }),
      });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (signal.aborted) return;
      Object.assign(this, { live: false, error });
      if (error.passing) setTimeout(() => signal.aborted || this.#connect(), RETRY_MS);
    }
  }

  #restart(newestFirst) {
    const known = this.events;
    [this.events, this.#newest] = [new Map(), null];
    for (const event of newestFirst.toReversed())
      this.#add(event, this.#hasBegun && !known.has(event.id));
    this.#hasBegun = true;
  }

  #add(event, isNew) {
    if (isNew && event.data.outcome) this.decided += 1;
    noteBind(this.binds, event);
    if (hasRow(event) && !joinGang(this.#newest, event)) {
      this.#newest = showsGangs(this.#filters) ? asGang(event) : event;
      this.events.set(event.id, this.#newest);
    }
    trim(this.binds, BINDS_MAX);
    trim(this.events, ROWS_MAX);
  }
}
