// Beside a decision's explanation: what was recorded, and what became of the pod.

import { href } from "./address.js";
import { el, facts, section, state } from "./dom.js";
import { count, dayAndTime, iso, moment, number, podName } from "./format.js";
import { hasToken } from "./token.js";

const LINES_MAX = 10;

const podHistory = (pod, text = podName(pod)) =>
  el("a", { href: href("history", { pod: podName(pod) }) }, text);

// A browser that follows a link sends no token.
const linkToJson = (id) =>
  hasToken()
    ? id
    : el("a", { href: `v1/decisions/${id}/explain`, title: "The explanation as JSON" }, id);

function record(decision, title) {
  const { id, time, node, nominated, victims = [], notes = [], feasible, evaluated } = decision;
  const onMap = (name) =>
    name ? el("a", { href: href("nodes", { node: name, at: time }) }, name) : null;
  return section(
    title,
    facts([
      ["Time", `${dayAndTime(time)} UTC`],
      ["Profile", decision.profile],
      ["Scheduler", decision.observation?.scheduler],
      ["Fits", `${number(feasible)} of ${count(evaluated, "node")}`],
      ["Node", onMap(node)],
      ["Nominated", onMap(nominated)],
      ["Victims", victims.length > 0 && victims.map((victim) => el("div", {}, podHistory(victim)))],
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

export function timeline({ milestones }) {
  const pairs = milestones.map(({ what, time, detail }) => [
    when(time),
    [what, " ", el("span.quiet", {}, detail)],
  ]);
  return pairs.length > 0 && section("The pod", facts(pairs));
}

export function attempts({ pod, attempts: latest, attempt_count: total, decision, current }) {
  const shownId = current ? null : decision?.id;
  const pairs = latest.map(({ id, time, outcome, node }) => {
    const text = state(outcome, node ? `${outcome} on ${node}` : outcome);
    const link = el("a", { href: href(`decisions/${id}`) }, text);
    return [when(time), id === shownId ? [text, el("span.tag", {}, "this one")] : link];
  });
  const now = !current && el("a", { href: href(`pods/${podName(pod)}`) }, "This pod now");
  const links = el("p.pager", {}, podHistory(pod, "Its history"), now);
  return total > 0 && section(count(total, "attempt"), facts(pairs), links);
}
