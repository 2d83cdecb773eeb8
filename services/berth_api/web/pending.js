// The pods that wait for a node, grouped by cause.

import { get } from "./api.js";
import { podLink } from "./decision-rows.js";
import { el, fill, notice, refill, state, table } from "./dom.js";
import { filterForm, pick } from "./filters.js";
import { age, count, iso, number, podName } from "./format.js";
import { Loader } from "./loader.js";

const EVERY_MS = 3000;
const PODS_AT_FIRST = 5;
const COLUMNS = Object.entries({ Pod: ".pod", Waiting: ".age.number", "Latest decision": "" });
const STATES = new Map([
  ["unschedulable", "Fits nowhere"],
  ["preempting", "Making room"],
  ["error", "Cannot be judged"],
  ["binding", "Decided, not yet bound"],
  ["gated", "Held by scheduling gates"],
  ["undecided", "Waiting for the scheduler"],
]);

function podRow({ pod, created, message, nominated }) {
  const text = nominated ? `Nominated for ${nominated}. ${message}` : message;
  return el(
    "tr",
    {},
    el("td", {}, podLink(pod, `pods/${podName(pod)}`)),
    el("td.number", { title: `Created ${iso(created)}` }, age(created)),
    el("td.quiet", { title: text }, text ?? "None"),
  );
}

const keyOf = (group) => JSON.stringify([group.state, group.causes]);

function groupSection(group, expanded, ontoggle) {
  const pods = expanded ? group.pods : group.pods.slice(0, PODS_AT_FIRST);
  const label = STATES.get(group.state) ?? group.state;
  const toggle = el(
    "button",
    { name: keyOf(group), onclick: ontoggle },
    expanded ? "Show fewer" : "Show more",
  );
  const part = `These ${pods.length} of ${number(group.count)} have waited longest.`;
  return el(
    "section.group",
    {},
    el(
      "h2",
      {},
      el("span.count", {}, count(group.count, "pod")),
      state(group.state, label),
      group.causes.map((cause) => el("span.chip", {}, cause)),
    ),
    el("div.rows", {}, table(label, COLUMNS, pods.map(podRow))),
    group.count > PODS_AT_FIRST &&
      el("p.pager.quiet", {}, toggle, pods.length < group.count && part),
  );
}

export function pendingView({ query, signal }) {
  const filters = pick(query, ["namespace"]);
  const [target, total, expanded] = [el("div"), el("div.controls.quiet"), new Set()];

  function show(pending) {
    const sections = pending.groups.map((group) => {
      const key = keyOf(group);
      return groupSection(group, expanded.has(key), () => {
        if (!expanded.delete(key)) expanded.add(key);
        show(pending);
      });
    });
    const others = pending.groups.reduce((left, group) => left - group.count, pending.count);
    const where = filters.namespace ? ` in ${filters.namespace}` : "";
    fill(total, `${count(pending.count, "pod")} waiting`);
    refill(
      target,
      pending.count ? sections : notice(`No pod is waiting for a node${where}.`),
      others > 0 &&
        notice(
          `Smaller groups hold ${count(others, "more pod")}. Filter by namespace to see them.`,
        ),
    );
  }

  const fetch = () => get("v1/pending", filters, signal);
  const loader = new Loader({ target, signal, fetch, show, everyMs: () => EVERY_MS });
  loader.load();
  const bar = el("div.bar", {}, el("h1", {}, "Pending"), filterForm("pending", filters), total);
  return [bar, loader.alert, target];
}
