// One decision: the answer first, then what it rests on.

import { href, remember } from "./address.js";
import { get } from "./api.js";
import { attempts, extenderReplies, recorded, timeline } from "./decision-facts.js";
import { isReconstruction, podLink, reconstructionTag } from "./decision-rows.js";
import { el, fill, percent, section, state } from "./dom.js";
import { count, number, podName } from "./format.js";
import { Loader } from "./loader.js";
import { scoreBars } from "./score-bars.js";
import { failureList, verdictList } from "./verdicts.js";

const GROUPS_MAX = 8;
const RECONSTRUCTED = "Another scheduler has this pod. This is how Berth judges it, not what that scheduler thought.";

function suggestions({ suggestion, alternatives }) {
  const item = ({ text, node }) => el("li", {}, text, el("span.quiet", {}, ` → placed on ${node}`));
  return (
    suggestion &&
    section("What would place it", el("ul.suggestions", {}, [suggestion, ...alternatives].map(item)))
  );
}

function causes({ groups, evaluated }) {
  const row = (group) => [
    el("span.number", {}, count(group.count, "node")),
    el("div.track", {}, el("div", { style: { width: percent(group.count / evaluated) } })),
    el("div", {}, group.causes.map((cause) => el("span.chip", {}, cause))),
  ];
  const more = groups.length - GROUPS_MAX;
  return (
    groups.length > 0 &&
    section(
      "Nodes ruled out, by cause",
      el("div.causes", {}, groups.slice(0, GROUPS_MAX).map(row)),
      more > 0 && el("p.quiet", {}, `The list of nodes below has ${count(more, "smaller group")} too.`),
    )
  );
}

function nearestMisses({ nearest }, nodeLink) {
  const rows = nearest.map(({ node, failures }) => [nodeLink(node), failureList(failures)]);
  return nearest.length > 0 && section("Nearest misses", el("div.misses", {}, rows));
}

function scores({ node }, candidates) {
  return candidates.length > 0 && section("Scores", scoreBars(candidates, node));
}

function oneNode({ node: verdict, comparison, decision, feasible }) {
  const { node, failures, rank } = verdict;
  const standing = rank ? `fits, and ranks ${number(rank)} of ${number(feasible)}` : "fits";
  const heading = [node, failures.length ? state("fails") : state("fits", standing)];
  if (failures.length) return section(heading, failureList(failures));
  const winner = comparison && comparison.winner.node !== node ? [comparison.winner] : [];
  return section(heading, verdict.total !== null && scoreBars([...winner, verdict], decision?.node));
}

function title(decision, reconstruction) {
  document.title = `${podName(decision.pod)} · Berth`;
  const tag = reconstruction && reconstructionTag();
  return el("div.bar", {}, el("h1", {}, podLink(decision.pod)), state(decision.outcome), tag);
}

export function decisionView({ id = "", query, signal }) {
  const path = `v1/decisions/${encodeURIComponent(id) || "none"}`;
  const [target, heading, explained, aside, asked] = ["div", "div", "div", "aside", "div.asked"].map((s) => el(s));
  let node = query.node;
  let decision;

  function nodeLink(name, attributes = {}) {
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      node = name;
      remember({ node });
      single.load();
    }
    return el("a.row", { href: href(`decisions/${id}`, { node: name }), title: name, onclick, ...attributes }, name);
  }

  // The record comes at once. The explanation is recomputed, which may take longer, or fail.
  const record = new Loader({
    target,
    signal,
    fetch: () => get(path, {}, signal),
    show(answer) {
      decision = answer;
      fill(heading, title(decision, isReconstruction(decision)));
      fill(aside, recorded(decision), extenderReplies(decision));
      const left = el("div", {}, explanation.alert, explained);
      const right = el("div.side", {}, aside, single.alert, asked);
      fill(target, heading, el("div.beside", {}, left, right));
      explanation.load();
    },
  });

  const explanation = new Loader({
    target: explained,
    signal,
    fetch: () => get(`${path}/explain`, {}, signal),
    show(answer) {
      const { comparison, reconstruction } = answer;
      const notes = [...(reconstruction && !answer.notes.length ? [RECONSTRUCTED] : []), ...answer.notes];
      fill(heading, title(decision, reconstruction));
      fill(
        explained,
        el("p.answer", {}, answer.answer),
        notes.map((note) => el("p.quiet", {}, note)),
        suggestions(answer),
        scores(decision, comparison ? [comparison.winner, ...comparison.others] : decision.candidates),
        causes(answer),
        nearestMisses(answer, nodeLink),
        verdictList(answer, nodeLink),
      );
      fill(aside, recorded(decision), extenderReplies(decision), timeline(answer), attempts(answer, id));
      if (node) single.load();
    },
  });

  const single = new Loader({
    target: asked,
    signal,
    fetch: () => get(`${path}/explain`, { node }, signal),
    show(answer) {
      fill(asked, oneNode(answer));
      asked.scrollIntoView({ block: "nearest" });
    },
  });

  record.load();
  return [record.alert, target];
}
