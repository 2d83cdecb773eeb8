// A decision, or a pod as it stands: the answer first, then what it rests on.

import { here, href, remember } from "./address.js";
import { commands } from "./advice.js";
import { get } from "./api.js";
import { attempts, preemption, recorded, timeline, waits } from "./decision-facts.js";
import { isReconstruction, outcomeOf, podAddress, podLabel, reconstructionTag } from "./decision-rows.js";
import { el, fill, percent, refill, section, state } from "./dom.js";
import { count, dayAndTime, number, podName } from "./format.js";
import { Loader } from "./loader.js";
import { scoreBars } from "./score-bars.js";
import { failureList, verdictList } from "./verdicts.js";

const GROUPS_MAX = 8;
const WAITING_EVERY_MS = 3000;
const RUNNING_EVERY_MS = 15_000;
// What became of a pod, the most telling first. The first two outweigh how its decision went.
const FATES = ["preempted", "rejected", "finished", "deleted"];

function suggestions({ answer, advice, suggestion, alternatives }) {
  if (!suggestion || (answer.includes(suggestion.text) && !alternatives.length)) return null;
  const item = ({ text, node }) => el("li", {}, text, el("span.quiet", {}, ` → placed on ${node}`));
  return section(
    advice ? "Trade-offs that would also place it" : "What would place it",
    el("ul.suggestions", {}, [suggestion, ...alternatives].map(item)),
  );
}

function causes({ groups, evaluated, gang }) {
  const row = (group) => [
    el("span.number", {}, count(group.count, "node")),
    el("div.track", {}, el("div", { style: { width: percent(group.count / evaluated) } })),
    el(
      "div",
      {},
      group.causes.map((cause) => el("span.chip", {}, cause)),
    ),
  ];
  const more = groups.length - GROUPS_MAX;
  return (
    groups.length > 0 &&
    section(
      `Nodes ruled out${gang?.next_member ? ` for ${gang.next_member}` : ""}, by cause`,
      el("div.causes", {}, groups.slice(0, GROUPS_MAX).map(row)),
      more > 0 &&
        el("p.quiet", {}, `The list of nodes below has ${count(more, "smaller group")} too.`),
    )
  );
}

function nearestMisses({ nearest }, nodeLink) {
  const rows = nearest.map(({ node, failures }) => [nodeLink(node), failureList(failures)]);
  return nearest.length > 0 && section("Nearest misses", el("div.misses", {}, rows));
}

function scores(candidates, chosen) {
  return candidates.length > 0 && section("Scores", scoreBars(candidates, chosen));
}

function reported(reports, node) {
  const lines = reports.filter((line) => line.node === node);
  return lines.length > 0 && section(`Reported of ${node}`, failureList(lines));
}

function oneNode({ node: verdict, comparison, decision, feasible }) {
  const { node, failures, rank } = verdict;
  const standing = rank ? `fits, and ranks ${number(rank)} of ${number(feasible)}` : "fits";
  const heading = [node, failures.length ? state("fails") : state("fits", standing)];
  if (failures.length) return section(heading, failureList(failures));
  const winner = comparison && comparison.winner.node !== node ? [comparison.winner] : [];
  return section(
    heading,
    verdict.total !== null && scoreBars([...winner, verdict], decision?.node),
  );
}

function title(pod, label, reconstruction) {
  document.title = `${podName(pod)} · Berth`;
  return [el("h1", {}, podLabel(pod)), label, reconstruction && reconstructionTag()];
}

const hasReached = ({ milestones }, what) => milestones.some((each) => each.what === what);

function standing(answer, isDecision) {
  const { decision, current, diagnosis } = answer;
  const asOf = el("span.quiet", {}, `on the cluster as of ${dayAndTime(answer.as_of)} UTC`);
  const fates = isDecision ? FATES.slice(0, decision.node ? 2 : 0) : FATES;
  const fate = !current && fates.find((what) => hasReached(answer, what));
  if (fate) return state(fate);
  if (current || !decision) return asOf;
  return diagnosis && !isDecision ? state("waiting", diagnosis.code) : state(outcomeOf(decision));
}

function findings(answer, nodeLink) {
  const { comparison, decision, current, reports } = answer;
  const recordedBest = current ? [] : (decision?.candidates ?? []);
  return [
    answer.workload && el("p.quiet", {}, answer.workload.summary),
    el(
      "p.answer",
      {},
      answer.diagnosis && state("waiting", answer.diagnosis.code),
      answer.answer,
      commands(answer.advice),
    ),
    answer.gang && el("p.gang", {}, answer.gang.summary),
    answer.notes.map((note) => el("p.quiet", {}, note)),
    suggestions(answer),
    scores(comparison ? [comparison.winner, ...comparison.others] : recordedBest, decision?.node),
    reported(reports, reports[0]?.node),
    causes(answer),
    nearestMisses(answer, nodeLink),
  ];
}

/** `ask` gets the explanation, and takes a query that may name a node. */
function explanationPage({ query, signal }, ask, { isDecision = false } = {}) {
  const [heading, explained, aside, asked] = ["div.bar", "div", "aside", "div.asked"].map((s) =>
    el(s),
  );
  const verdicts = verdictList(nodeLink);
  let node = query.node;
  let isNewlyAsked = true;
  let everyMs = null;

  function nodeLink(name, attributes = {}) {
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      [node, isNewlyAsked] = [name, true];
      remember({ node });
      single.load();
    }
    return el(
      "a.row",
      { href: href(here().path, { ...query, node: name }), onclick, ...attributes },
      name,
    );
  }

  const whole = new Loader({
    target: explained,
    signal,
    everyMs: () => everyMs,
    fetch: () => ask({}),
    show(answer) {
      const { pod, decision, current, reconstruction } = answer;
      const isOver = isDecision || query.at || hasReached(answer, "deleted");
      everyMs = !isOver && (hasReached(answer, "started") ? RUNNING_EVERY_MS : WAITING_EVERY_MS);
      refill(heading, title(pod, standing(answer, isDecision), reconstruction));
      if (query.at) heading.append(el("a", { href: podAddress(pod) }, "This pod now"));
      refill(explained, findings(answer, nodeLink));
      verdicts.show(answer);
      refill(
        aside,
        preemption(answer),
        decision && recorded(decision, current),
        waits(answer),
        timeline(answer),
        attempts(answer),
      );
      if (node) single.load();
    },
  });

  const single = new Loader({
    target: asked,
    signal,
    fetch: () => ask({ node }),
    show(answer) {
      refill(asked, oneNode(answer), reported(answer.reports, answer.node.node));
      if (isNewlyAsked) asked.scrollIntoView({ block: "nearest" });
      isNewlyAsked = false;
    },
  });

  whole.load();
  const columns = [
    el("div", {}, whole.alert, explained, verdicts.element),
    el("div", {}, aside, single.alert, asked),
  ];
  return { heading, aside, elements: [heading, el("div.beside", {}, columns)] };
}

export function podView(view) {
  const which = { pod: view.id, uid: view.query.uid, at: view.query.at };
  const ask = (query) => get("v1/why", { ...which, ...query }, view.signal);
  return explanationPage(view, ask).elements;
}

export function decisionView(view) {
  const path = `v1/decisions/${encodeURIComponent(view.id || "none")}`;
  const ask = (query) => get(`${path}/explain`, query, view.signal);
  const { heading, aside, elements } = explanationPage(view, ask, { isDecision: true });
  // The record comes at once. The explanation is recomputed, so it may be slow, or fail and say why.
  get(path, {}, view.signal).then(
    (decision) => {
      if (heading.hasChildNodes()) return;
      fill(heading, title(decision.pod, state(outcomeOf(decision)), isReconstruction(decision)));
      fill(aside, recorded(decision));
    },
    () => {},
  );
  return elements;
}
