// Keeps part of the page in step with the api: one request at a time, for the latest wish.

import { ApiError } from "./api.js";
import { el, fill, problem } from "./dom.js";

const RETRY_MS = 3000;

export class Loader {
  /** Where failures are shown. */
  alert = el("div");
  #options;
  #busy = false;
  #again = false;
  #timer;

  /** `fetch` gets the data and `show` draws it in `target`; again every `everyMs()`, if given. */
  constructor(options) {
    this.#options = options;
    options.signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  async load() {
    clearTimeout(this.#timer);
    this.#again = this.#busy;
    if (this.#busy) return;
    this.#busy = true;
    this.#options.target.ariaBusy = "true";
    const waitMs = await this.#attempt();
    this.#busy = false;
    if (this.#options.signal.aborted) return;
    if (this.#again) return this.load();
    this.#options.target.ariaBusy = "false";
    if (waitMs) this.#loadIn(waitMs);
  }

  #loadIn(waitMs) {
    this.#timer = setTimeout(() => (document.hidden ? this.#loadIn(waitMs) : this.load()), waitMs);
  }

  async #attempt() {
    const { fetch, show, target, signal, everyMs } = this.#options;
    try {
      const data = await fetch();
      if (signal.aborted) return null;
      fill(this.alert);
      target.classList.remove("stale");
      show(data);
      return everyMs?.();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      const message = error.passing ? `${error.message} Trying again.` : error.message;
      if (this.alert.textContent !== message) fill(this.alert, problem(message));
      target.classList.add("stale");
      return error.passing ? RETRY_MS : null;
    }
  }
}
