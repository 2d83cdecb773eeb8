// Stored decisions and what came of them, a page at a time.

import { href, remember } from "./address.js";
import { get } from "./api.js";
import { asGang, decisionTable, eventRow, hasRow, joinGang, noteBind, showBind, showsGangs } from "./decision-rows.js";
import { el, fill, notice } from "./dom.js";
import { anySet, filterForm, pick } from "./filters.js";
import { exactTime } from "./format.js";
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
      : el("span.quiet", {}, "There is nothing older."),
  );
}

function rowsOf(events, filters) {
  const binds = new Map();
  for (const event of events.toReversed()) noteBind(binds, event);
  const shown = [];
  for (const event of events.filter(hasRow)) {
    if (!showsGangs(filters)) shown.push(event);
    else if (!joinGang(shown.at(-1), event)) shown.push(asGang(event));
  }
  return shown.map((event) => showBind(eventRow(event), event, binds));
}

export function historyView({ query, signal }) {
  const filters = pick(query, ["namespace", "pod", "node", "outcome", "since", "until"]);
  const [target, form] = [el("div"), filterForm("history", filters)];
  const none = anySet(filters) ? "Nothing matches these filters." : "The history is empty.";
  const opened = location.hash;
  const loader = new Loader({
    target,
    signal,
    fetch: () => get("v1/history", { ...filters, cursor: query.cursor, limit: PAGE_SIZE }, signal),
    show(page) {
      // "2m" would mean other rows on the next page, and to whoever gets the link.
      for (const name of ["since", "until"].filter((each) => page[each])) {
        filters[name] = page[name];
        form.elements[name].value = exactTime(page[name]);
      }
      // The address changes a moment before this view is told to stop.
      if (location.hash === opened) remember(filters);
      if (!page.items.length) return fill(target, notice(none));
      const rows = decisionTable("Stored decisions", rowsOf(page.items, filters));
      fill(target, rows, pager(filters, query.cursor, page.next));
    },
  });
  loader.load();
  return [el("div.bar", {}, el("h1", {}, "History"), form), loader.alert, target];
}
