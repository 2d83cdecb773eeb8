// The pods that wait for a node, grouped by diagnosis and then by workload.

import { href, remember } from "./address.js";
import { commands, sentence } from "./advice.js";
import { get } from "./api.js";
import { podAddress, podLink } from "./decision-rows.js";
import { el, fill, notice, refill, state } from "./dom.js";
import { filterForm, pick } from "./filters.js";
import { count, duration, exactTime, iso } from "./format.js";
import { Loader } from "./loader.js";

const EVERY_MS = 3000;
const PODS_AT_FIRST = 3;
const PODS_MAX = 200;
const WORKLOADS_AT_FIRST = 10;

const codeOf = (group) => group.diagnosis?.code ?? "not yet bound";
const podCount = (groups) => groups.reduce((sum, group) => sum + group.pods.length, 0);

function cause({ diagnosis, message, pods, scheduler }) {
  if (!diagnosis) {
    const said = message ? ` Its scheduler last said: ${message}` : "";
    return `A node can take it, but ${scheduler} has not bound it yet.${said}`;
  }
  const differs = pods.some((each) => each.diagnosis);
  return differs ? `${pods[0].pod.name}: ${diagnosis.text}.` : sentence(diagnosis.text);
}

function workload(group, shortened, at) {
  const { namespace, name, since, advice, pods } = group;
  const path = `${namespace}/${name}`;
  const links = pods.slice(0, PODS_MAX).map(({ pod }) => podLink(pod, podAddress(pod, { at })));
  const isOnePod = pods[0]?.pod.name === name;
  return el(
    "article.waiting",
    { "data-id": path },
    el(
      "h3",
      {},
      isOnePod ? links : el("a.row", { href: href(`pods/${path}`, { at }), "data-row": true }, path),
      !isOnePod && pods.length > 0 && el("span.quiet", {}, count(pods.length, "pod")),
      since && el("span.quiet", { title: `Since ${iso(since)}` }, `for ${duration(since, at ?? Date.now())}`),
    ),
    el("p", {}, cause(group)),
    advice && el("p.advice", {}, advice.text),
    commands(advice),
    !isOnePod && el("p.pods", {}, shortened(`${codeOf(group)} ${path}`, links, PODS_AT_FIRST)),
  );
}

function sections(groups, shortened, at) {
  return [...Map.groupBy(groups, codeOf)].map(([code, alike]) => {
    const size = podCount(alike) ? count(podCount(alike), "pod") : count(alike.length, "workload");
    const items = alike.map((group) => workload(group, shortened, at));
    return el(
      "section.group",
      { "data-id": code },
      el("h2", {}, state("waiting", code), el("span.count", {}, size)),
      shortened(code, items, WORKLOADS_AT_FIRST),
    );
  });
}

export function pendingView({ query, signal }) {
  const filters = pick(query, ["namespace", "at"]);
  const [target, total, expanded] = [el("div"), el("div.controls.quiet"), new Set()];
  const form = filterForm("pending", filters);

  function show(pending) {
    /** The first few of `items`, and a button for the rest. */
    function shortened(name, items, atFirst) {
      if (items.length <= atFirst) return items;
      function onclick() {
        if (!expanded.delete(name)) expanded.add(name);
        show(pending);
      }
      const isOpen = expanded.has(name);
      const toggle = el("button", { name, onclick }, isOpen ? "Show fewer" : "Show more");
      return [isOpen ? items : items.slice(0, atFirst), toggle];
    }

    if (filters.at && pending.as_of) {
      filters.at = pending.as_of;
      form.elements.at.value = exactTime(filters.at);
      remember(filters);
    }
    const where = filters.namespace ? ` in ${filters.namespace}` : "";
    fill(total, `${count(pending.count, "pod")} waiting`);
    refill(
      target,
      pending.notes.map((note) => notice(sentence(note))),
      pending.count === 0 && notice(`No pod ${filters.at ? "was" : "is"} waiting for a node${where}.`),
      sections(pending.diagnoses, shortened, filters.at),
      pending.others.length > 0 &&
        el("p.others.quiet", {}, "These do not run either, for reasons outside the scheduler."),
      sections(pending.others, shortened, filters.at),
    );
  }

  const fetch = () => get("v1/pending", filters, signal);
  const loader = new Loader({ target, signal, fetch, show, everyMs: () => !filters.at && EVERY_MS });
  loader.load();
  const bar = el("div.bar", {}, el("h1", {}, "Pending"), form, total);
  return [bar, loader.alert, target];
}
