// Beside a decision's explanation: what was recorded, and what became of the pod.

import { access } from "./access.js";
import { href } from "./address.js";
import { domainText, outcomeOf, podAddress, podLink } from "./decision-rows.js";
import { el, facts, section, state } from "./dom.js";
import { count, dayAndTime, duration, iso, moment, number, podName } from "./format.js";
import { hasToken } from "./token.js";

const LINES_MAX = 10;

function onMap(node, at) {
  if (!node || !access.clusterWide) return node || null;
  return el("a", { href: href("nodes", { node, at }) }, node);
}

// A browser that follows a link sends no token.
const linkToJson = (id) =>
  hasToken()
    ? id
    : el("a", { href: `v1/decisions/${id}/explain`, title: "The explanation as JSON" }, id);

const gangLink = ({ pod, gang }) =>
  el("a", { href: href(`pods/${pod.namespace}/podgroup/${gang.name}`) }, gang.name);

function record(decision, title) {
  const { id, time, node, nominated, victims = [], notes = [], feasible, evaluated } = decision;
  return section(
    title,
    facts([
      ["Time", `${dayAndTime(time)} UTC`],
      ["Profile", decision.profile],
      ["Gang", decision.gang && gangLink(decision)],
      ["Domain", domainText(decision.gang?.domain) || null],
      ["Scheduler", decision.observation?.scheduler],
      ["Fits", `${number(feasible)} of ${count(evaluated, "node")}`],
      ["Node", onMap(node, time)],
      ["Nominated", onMap(nominated, time)],
      ["Victims", victims.length > 0 && victims.map((victim) => el("div", {}, podLink(victim)))],
      ["Message", decision.message || null],
      ["Notes", notes.length > 0 && notes.map((note) => el("div", {}, note))],
      ["Id", linkToJson(id)],
    ]),
  );
}

function replyLines({
  error,
  passed = [],
  failed = {},
  unresolvable = {},
  scores = {},
  victims = {},
}) {
  const refusals = [...Object.entries(failed), ...Object.entries(unresolvable)];
  const lines = [
    error,
    passed.length && `passed ${count(passed.length, "node")}`,
    ...refusals.map(
      ([reason, nodes]) => `refused ${count(nodes.length, "node")}: ${reason || "no reason given"}`,
    ),
    Object.keys(scores).length && `scored ${count(Object.keys(scores).length, "node")}`,
    Object.keys(victims).length &&
      `accepted victims on ${count(Object.keys(victims).length, "node")}`,
  ];
  return lines.filter(Boolean);
}

function extenderReplies({ extender_replies: replies = [] }) {
  const pairs = replies.map((reply) => {
    const lines = replyLines(reply);
    const more = lines.length > LINES_MAX && `and ${number(lines.length - LINES_MAX)} more`;
    const shown = [...lines.slice(0, LINES_MAX), more].map((line) => el("div", {}, line));
    return [reply.verb, [el("div.quiet", {}, reply.extender), shown]];
  });
  return replies.length > 0 && section("Extender replies", facts(pairs));
}

/** `earlier` says that the page judges a later cluster than the decision did. */
export function recorded(decision, earlier = false) {
  return [record(decision, earlier ? "Latest decision" : "As recorded"), extenderReplies(decision)];
}

const when = (time) => el("span", { title: iso(time) }, moment(time));

/** Both sides of a preemption, whichever this pod was on. */
export function preemption({ priority, preempted_by: preemptor, victims = [] }) {
  function party(pod) {
    const known = [
      pod.priority !== null && `priority ${number(pod.priority)}`,
      pod.inferred && "inferred from a nomination",
    ];
    return el("div", {}, podLink(pod), el("div.quiet", {}, known.filter(Boolean).join("; ")));
  }
  const pairs = [
    ["Preempted by", preemptor && party(preemptor)],
    ["Its victims", victims.length > 0 && victims.map(party)],
    ["Its priority", number(priority)],
  ];
  return (Boolean(preemptor) || victims.length > 0) && section("Preemption", facts(pairs));
}

/** Each change of cause leads to the pod as it was then. */
export function waits({ pod, waits: changes = [] }) {
  const pairs = changes.map(({ time, since, until, ended, diagnosis, message, scheduler }) => {
    if (ended) return [when(time), `${ended} after ${duration(since, until ?? time)}`];
    const cause = state("waiting", diagnosis?.code ?? "waiting");
    const link = el("a", { href: podAddress(pod, { at: time }), title: diagnosis?.text }, cause);
    return [when(time), [link, message && el("div.quiet", {}, `${scheduler}: ${message}`)]];
  });
  return pairs.length > 0 && section("Waiting", facts(pairs));
}

export function timeline({ milestones }) {
  const pairs = milestones.map(({ what, time, detail }) => [
    when(time),
    [what, " ", el("span.quiet", {}, detail)],
  ]);
  return pairs.length > 0 && section("The pod", facts(pairs));
}

export function attempts({ pod, attempts: latest, attempt_count: total, decision, current }) {
  const shownId = current ? null : decision?.id;
  const pairs = latest.map((attempt) => {
    const [{ id, time, node }, outcome] = [attempt, outcomeOf(attempt)];
    const text = state(outcome, node ? `${outcome} on ${node}` : outcome);
    const link = el("a", { href: href(`decisions/${id}`) }, text);
    return [when(time), id === shownId ? [text, el("span.tag", {}, "this one")] : link];
  });
  const now = !current && el("a", { href: podAddress(pod) }, "This pod now");
  const history = el("a", { href: href("history", { pod: podName(pod) }) }, "Its history");
  const links = el("p.pager", {}, history, now);
  return total > 0 && section(count(total, "attempt"), facts(pairs), links);
}
