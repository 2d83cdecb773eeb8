// Events as rows of a table, for the feed and the history.

import { href } from "./address.js";
import { sentence } from "./advice.js";
import { el, state, table } from "./dom.js";
import { count, duration, isToday, iso, moment, number, podName } from "./format.js";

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

/** The UID tells the pod from a later one of its name. */
export const podAddress = (pod, query) => href(`pods/${podName(pod)}`, { uid: pod.uid, ...query });

/** A pod of a namespace that the reader may not see has no page. */
export const podLink = (pod, address = podAddress(pod)) =>
  pod.namespace
    ? el("a.row", { href: address, "data-row": true }, podLabel(pod))
    : el("span.quiet", {}, pod.name);

const mention = (pod) =>
  pod.namespace ? el("a", { href: podAddress(pod) }, podName(pod)) : pod.name;

export const outcomeOf = (decision) => (decision.nominated ? "preempting" : decision.outcome);

function detail({ outcome, nominated, victims = [], candidates, feasible, evaluated, message }) {
  if (nominated) {
    const evicted = victims.map((victim, index) => [index ? ", " : ", by evicting ", mention(victim)]);
    return [`Making room on ${nominated}`, evicted];
  }
  // The row has a tag that says so.
  if (outcome !== "scheduled") return message.replace(/^Reconstruction: /, "");
  const fits = `Fits ${number(feasible)} of ${count(evaluated, "node")}`;
  const [best, next] = candidates;
  if (!next) return fits;
  const lead = best.total - next.total;
  return `${fits}; ${lead ? `${count(lead, "point")} ahead of` : "tied with"} ${next.node}`;
}

function row({ time, kind, pod, address, node, text, tag }) {
  const said = el("td.quiet.detail", {}, tag, text);
  said.title = said.textContent;
  return el(
    "tr",
    {},
    el(isToday(time) ? "td.quiet" : "td.quiet.dated", { title: iso(time) }, moment(time)),
    el("td", {}, state(kind)),
    el("td.name", {}, podLink(pod, address)),
    el("td.name", {}, node),
    el("td", { "data-bind": "" }),
    said,
  );
}

function decisionRow(decision) {
  const tag = isReconstruction(decision) && reconstructionTag();
  const text = [detail(decision), (decision.notes ?? []).map((note) => ` · ${note}`)];
  const address = href(`decisions/${decision.id}`);
  return row({ ...decision, kind: outcomeOf(decision), address, text, tag });
}

/** The same for each member's event of one attempt, or of one cause for which a gang waits. */
export function gangKey({ type, data }) {
  if (data.gang) return data.gang.id;
  const code = type === "waiting" && data.diagnosis?.code;
  return code && code.startsWith("gang-") ? [data.pod.namespace, data.diagnosis.about, code].join() : null;
}

/** A filter by pod or node asks for single members. */
export const showsGangs = (filters) => !filters.pod && !filters.node;

/** Adds a member's event to the event that stands for its gang, if they belong together. */
export function joinGang(whole, event) {
  if (!whole?.members || gangKey(whole) !== gangKey(event)) return false;
  whole.members.push(event.data);
  return true;
}

export const asGang = (event) => (gangKey(event) ? { ...event, members: [event.data] } : event);

const gangName = (namespace, name) => ({ namespace, name: `podgroup/${name}` });

export const domainText = (domain = {}) =>
  Object.entries(domain)
    .map(([label, value]) => `${label}=${value}`)
    .join(", ");

function gangRow(decision) {
  const { name, code, fit, domain } = decision.gang;
  const where = domainText(domain) && ` in ${domainText(domain)}`;
  const placed = `${count(fit, "member")} placed together${where}`;
  return row({
    time: decision.time,
    kind: code ? (code === "preempting" ? code : decision.outcome) : "scheduled",
    pod: gangName(decision.pod.namespace, name),
    address: href(`decisions/${decision.id}`),
    text: code ? decision.message : placed,
    tag: el("span.tag", {}, "gang"),
  });
}

/** It leads to the pod as it was then, while it still waited. */
function waitRow(type, wait, isGang) {
  const { time, pod, since, until, ended, diagnosis, message, scheduler } = wait;
  const cause = diagnosis ? `${diagnosis.code}: ${diagnosis.text}` : message;
  const text = ended
    ? [`${sentence(`${ended} after ${duration(since, until ?? time)}`)} `, cause && `Cause: ${cause}`]
    : [cause || "Not yet diagnosed", el("span.tag", {}, scheduler)];
  const address = podAddress(pod, { at: !ended && time });
  const named = isGang ? gangName(pod.namespace, diagnosis.about) : pod;
  return row({ ...wait, pod: named, kind: type, address, text });
}

/** A successful bind is only a word in its decision's row. */
export const hasRow = ({ type }) => type !== "bound";

/** For an event of the feed: a decision, what came of one, or a change in a pod's wait. */
export function eventRow({ type, data, members }) {
  if (data.outcome) return members ? gangRow(data) : decisionRow(data);
  if (data.since) return waitRow(type, data, Boolean(members));
  if (data.preemptor) {
    const text = ["Evicted to make room for ", mention(data.preemptor)];
    return row({ ...data, kind: type, text });
  }
  return row({ ...data, kind: type, address: href(`decisions/${data.decision}`), text: data.message });
}

/** `binds` has results by decision id. A kubelet's rejection can be stored before the bind. */
export function noteBind(binds, { data }) {
  if (data.bind && binds.get(data.decision) !== "rejected") binds.set(data.decision, data.bind);
}

/** A gang shows the worst of its members' results. */
export function showBind(eventRowElement, { data, members = [data] }, binds) {
  const placed = members.filter((each) => each.outcome === "scheduled");
  const results = new Set(placed.map(({ id }) => binds.get(id) ?? "pending"));
  const bind = ["rejected", "failed", "pending", "bound"].find((each) => results.has(each)) ?? "";
  const cell = eventRowElement.querySelector("[data-bind]");
  if (cell.dataset.bind !== bind) cell.textContent = cell.dataset.bind = bind;
  return eventRowElement;
}
