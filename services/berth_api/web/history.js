// Stored decisions, a page at a time.

import { href } from "./address.js";
import { get } from "./api.js";
import { decisionRow, decisionTable } from "./decision-rows.js";
import { el, fill, notice } from "./dom.js";
import { anySet, filterForm, pick } from "./filters.js";
import { Loader } from "./loader.js";

const PAGE_SIZE = 100;
const TRAIL_MAX = 1000;

// The api pages one way only, so the way back is remembered: a page's address, to the one before.
const trail = new Map();

function pager(filters, cursor, next) {
  const address = (at) => href("history", { ...filters, cursor: at });
  if (trail.size >= TRAIL_MAX) trail.clear();
  if (next) trail.set(address(next), address(cursor));
  const newer = cursor && trail.get(address(cursor));
  return el(
    "nav.pager",
    { "aria-label": "Pages" },
    cursor ? el("a", { href: address(null), "data-key": !newer && "]" }, "Newest") : null,
    newer ? el("a", { href: newer, "data-key": "]" }, "Newer") : null,
    next
      ? el("a", { href: address(next), "data-key": "[" }, "Older")
      : el("span.quiet", {}, "No older decisions."),
  );
}

export function historyView({ query, signal }) {
  const filters = pick(query, ["namespace", "pod", "node", "outcome", "since", "until"]);
  const target = el("div");
  const none = anySet(filters) ? "No decision matches these filters." : "The history is empty.";
  const loader = new Loader({
    target,
    signal,
    fetch: () =>
      get("v1/decisions", { ...filters, cursor: query.cursor, limit: PAGE_SIZE }, signal),
    show({ items, next }) {
      if (!items.length) return fill(target, notice(none));
      const rows = decisionTable("Stored decisions", items.map(decisionRow));
      fill(target, rows, pager(filters, query.cursor, next));
    },
  });
  loader.load();
  const bar = el("div.bar", {}, el("h1", {}, "History"), filterForm("history", filters));
  return [bar, loader.alert, target];
}
