// The newest events, however fast they come and however long the page stays open.

import { follow, get } from "./api.js";

export const ROWS_MAX = 200;
const BINDS_MAX = 2000;
const RETRY_MS = 3000;

function setBounded(map, key, value, sizeMax) {
  map.set(key, value);
  if (map.size > sizeMax) map.delete(map.keys().next().value);
}

/**
 * Each connection starts from the history's newest page, so none has a backlog to work through.
 * A hidden tab disconnects, because a browser allows only six connections to a server.
 */
export class Subscription {
  /** By event id, oldest first. */
  events = new Map();
  /** Bind results by decision id. */
  binds = new Map();
  /** How many decisions have arrived. */
  decided = 0;
  live = false;
  error = null;
  #filters;
  #connection = new AbortController();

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
    const stream = { open: false, refusal: null };
    stream.refusal = await follow("v1/events", this.#filters, signal, {
      onEvent: (event) => this.#add(event),
      onOpen: () => {
        stream.open = true;
        this.#catchUp(stream, signal);
      },
    });
    if (signal.aborted) return;
    stream.open = this.live = false;
    this.#catchUp(stream, signal);
  }

  async #catchUp(stream, signal) {
    const before = new Set(this.events.keys());
    try {
      const page = await get("v1/decisions", { ...this.#filters, limit: ROWS_MAX }, signal);
      this.#restart(
        page.items,
        [...this.events.values()].filter(({ id }) => !before.has(id)),
      );
      this.error = stream.refusal;
      this.live = stream.open;
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
      if (!error.passing) return;
    }
    if (!this.live) setTimeout(() => signal.aborted || this.#connect(), RETRY_MS);
  }

  #restart(newestFirst, arrivedMeanwhile) {
    this.events.clear();
    for (const data of newestFirst.toReversed()) {
      this.events.set(`${data.id}.${data.outcome}`, { id: `${data.id}.${data.outcome}`, data });
      if (data.bind && data.bind !== "pending")
        setBounded(this.binds, data.id, data.bind, BINDS_MAX);
    }
    for (const event of arrivedMeanwhile) setBounded(this.events, event.id, event, ROWS_MAX);
  }

  #add(event) {
    const { data } = event;
    if (data.outcome) this.decided += 1;
    // A kubelet's rejection can be recorded before the bind that it follows.
    if (data.bind && this.binds.get(data.decision) !== "rejected")
      setBounded(this.binds, data.decision, data.bind, BINDS_MAX);
    if (event.type !== "bound") setBounded(this.events, event.id, event, ROWS_MAX);
  }
}
