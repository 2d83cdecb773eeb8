// What each group of nodes has left, and charts of that over time.

import { href } from "./address.js";
import { sentence } from "./advice.js";
import { get } from "./api.js";
import { trendCharts } from "./capacity-charts.js";
import { el, fill, notice, percent, refill, section, table } from "./dom.js";
import { filterForm, pick } from "./filters.js";
import { amount, count, dayAndTime } from "./format.js";
import { Loader } from "./loader.js";

const EVERY_MS = 10_000;
const TREND_EVERY_MS = 60_000;
const GROUPS_MAX = 200;
const RANGES = ["1h", "6h", "1d", "7d"];
const USUAL_RANGE = "1d";
const COLUMNS = [
  ["Group", ".pool"],
  ["Resource", ".resource"],
  ["Allocatable", ".number.allocatable"],
  ["Requested", ".share"],
  ["Used", ".share"],
  ["Largest pod that fits", ""],
  ["Stranded", ""],
];

/** Such as ephemeral storage and volume limits, which seldom matter unless requested. */
const matters = ([name, use]) => use.requested || /^(cpu|memory|pods)$|\./.test(name);

function share(resource, value, whole) {
  if (value === null) return el("span.quiet", {}, "not measured");
  const fraction = value / Math.max(whole, 1);
  return el(
    "div.portion",
    {},
    el("div.track", {}, el("div", { style: { width: percent(Math.min(fraction, 1)) } })),
    `${amount(resource, value)} (${Math.round(100 * fraction)}%)`,
  );
}

function largestPod(resource, room, at) {
  if (!room) return resource !== "pods" && el("span.quiet", {}, "none");
  const others = ["cpu", "memory"].filter((name) => name !== resource);
  const beside = others.map((name) => `${amount(name, room.free[name])} ${name}`).join(" and ");
  const node = el("a", { href: href("nodes", { node: room.node, at }) }, room.node);
  return [amount(resource, room.free[resource]), el("span.quiet", {}, `, with ${beside}, on `), node];
}

function stranded(resource, each) {
  const title = `A typical pod that uses ${resource} needs ${amount(each.by, each.needed)} ${each.by}.`;
  const text = `${amount(resource, each.amount)} by ${each.by}, on ${count(each.nodes, "node")}`;
  return el("div.stranded", { title }, text);
}

function heading(group, query, rowspan) {
  const address = href("capacity", { ...query, group: group.group });
  const link = { href: address, "data-row": true, "aria-current": query.group === group.group && "true" };
  const isPartly = group.measured_nodes > 0 && group.measured_nodes < group.nodes;
  return el(
    "td.name",
    { rowspan, title: group.label },
    group.group ? el("a.row", link, group.group) : el("div", {}, "no label"),
    el("div.quiet", {}, count(group.nodes, "node"), group.closed_nodes > 0 && `, ${group.closed_nodes} closed`),
    isPartly && el("div.quiet", {}, `${group.measured_nodes} measured`),
  );
}

function rows(group, query) {
  const shown = Object.entries(group.resources).filter(matters);
  return shown.map(([name, use], index) =>
    el(
      "tr",
      { "data-id": `${group.label}=${group.group} ${name}` },
      index === 0 && heading(group, query, shown.length),
      el("td.resource", { title: name }, name),
      el("td.number", {}, amount(name, use.allocatable)),
      el("td", {}, share(name, use.requested, use.allocatable)),
      el("td", {}, ["cpu", "memory"].includes(name) && share(name, use.used, use.measured)),
      el("td.name", {}, largestPod(name, use.largest_pod, query.at)),
      el("td.name", {}, use.stranded.map((each) => stranded(name, each))),
    ),
  );
}

function trendSection(query, signal) {
  const [target, since] = [el("div.charts"), query.since || USUAL_RANGE];
  const fetch = () => get("v1/capacity/trend", { by: query.by, group: query.group, since }, signal);
  const show = ({ points }) => fill(target, trendCharts(points));
  const loader = new Loader({ target, signal, fetch, show, everyMs: () => TREND_EVERY_MS });
  loader.load();
  const link = (range) => ({
    href: href("capacity", { ...query, since: range }),
    "aria-current": range === since && "true",
  });
  const title = [
    query.group ? `${query.group} over time` : "All nodes over time",
    query.group && el("a", { href: href("capacity", { ...query, group: null }) }, "All nodes"),
    el("span.ranges", {}, RANGES.map((range) => el("a", link(range), range))),
  ];
  return section(title, loader.alert, target);
}

export function capacityView({ query, signal }) {
  const filters = pick(query, ["by", "at"]);
  const [summary, target, asOf] = [el("div"), el("div.rows.capacity"), el("div.controls.quiet")];
  const form = filterForm("capacity", filters);
  form.elements.by.placeholder = "pool, or a label";

  function show({ answer, as_of, groups, notes }) {
    const body = groups.slice(0, GROUPS_MAX).map((group) => rows(group, query));
    fill(asOf, `As of ${dayAndTime(as_of)} UTC`);
    refill(summary, el("p.answer", {}, answer));
    refill(
      target,
      groups.length > 0 && table("Groups of nodes", COLUMNS, body),
      groups.length > GROUPS_MAX && notice(`These are the first ${GROUPS_MAX} of ${count(groups.length, "group")}.`),
      notes.map((note) => el("p.quiet", {}, sentence(note))),
    );
  }

  const fetch = () => get("v1/capacity", filters, signal);
  const loader = new Loader({ target, signal, fetch, show, everyMs: () => !filters.at && EVERY_MS });
  loader.load();
  const bar = el("div.bar", {}, el("h1", {}, "Capacity"), form, asOf);
  return [bar, loader.alert, summary, trendSection(query, signal), target];
}
