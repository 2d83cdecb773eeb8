// Decisions as rows of a table, for the feed and the history.

import { href } from "./address.js";
import { el, state, table } from "./dom.js";
import { count, isToday, iso, moment, number, podName } from "./format.js";

const COLUMNS = Object.entries({
  "Time (UTC)": ".time",
  Outcome: ".outcome",
  Pod: ".pod",
  Node: ".node",
  Bind: ".bind",
  Detail: "",
});

export const decisionTable = (label, body) => el("div.rows", {}, table(label, COLUMNS, body));

export const reconstructionTag = () =>
  el(
    "span.tag",
    { title: "Another scheduler has this pod. This is how Berth judges it." },
    "reconstruction",
  );

export const isReconstruction = (decision) =>
  decision.outcome === "observed" || Boolean(decision.observation);

export const podLabel = (pod) => [el("span.quiet", {}, pod.namespace, "/"), pod.name];

export const podLink = (pod, path) =>
  el("a.row", { href: href(path), title: podName(pod), "data-row": true }, podLabel(pod));

function detail({ outcome, nominated, victims = [], candidates, feasible, evaluated, message }) {
  if (nominated) {
    const evicted = victims.length ? `, by evicting ${victims.map(podName).join(", ")}` : "";
    return `Making room on ${nominated}${evicted}`;
  }
  // The row has a tag that says so.
  if (outcome !== "scheduled") return message.replace(/^Reconstruction: /, "");
  const fits = `Fits ${number(feasible)} of ${count(evaluated, "node")}`;
  const [best, next] = candidates;
  if (!next) return fits;
  const lead = best.total - next.total;
  return `${fits}; ${lead ? `${count(lead, "point")} ahead of` : "tied with"} ${next.node}`;
}

function row({ id, time, kind, pod, node, bind, text, tag }) {
  return el(
    "tr",
    {},
    el(isToday(time) ? "td.quiet" : "td.quiet.dated", { title: iso(time) }, moment(time)),
    el("td", {}, state(kind)),
    el("td", {}, podLink(pod, `decisions/${id}`)),
    el("td", { title: node }, node),
    el("td", { "data-bind": bind ?? "" }, bind),
    el("td.quiet", { title: text }, tag, text),
  );
}

export function decisionRow(decision) {
  const tag = isReconstruction(decision) && reconstructionTag();
  const text = [detail(decision), ...(decision.notes ?? [])].join(" · ");
  return row({ ...decision, kind: decision.outcome, text, tag });
}

/** For what became of a decision: a failed bind, a victim, a kubelet's refusal. */
export function sequelRow(kind, { decision, time, pod, node, message, preemptor }) {
  const text = preemptor ? `Evicted to make room for ${podName(preemptor)}` : message;
  return row({ id: decision, time, kind, pod, node, text });
}

export function showBind(decisionRowElement, bind) {
  const cell = decisionRowElement.querySelector("[data-bind]");
  if (cell.dataset.bind !== bind) cell.textContent = cell.dataset.bind = bind;
}
