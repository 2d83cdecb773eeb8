"""`berth plan remove`: which nodes may go, why the others stay, and the plan in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from berth.capacity.adding import waiting_pods
from berth.capacity.answer import Kept, PlannedMove, RemovePlan
from berth.capacity.holds import Holds, kept_by, must_move
from berth.capacity.rehearsal import Rehearsal
from berth.capacity.remove_search import Found, Needed, RemoveSearch
from berth.capacity.trials import Progress, Search, Trials
from berth.errors import InputError
from berth.explain.filter_results import FilterResults
from berth.explain.new_nodes import zone_of
from berth.explain.unread import unread_reasons
from berth.model.decision import PodRef
from berth.model.eviction import is_marked_safe, local_storage
from berth.model.node import CORDON, Node
from berth.model.pod import tolerated
from berth.model.quantity import CPU
from berth.model.storage import ZONE
from berth.whatif.draining import with_vms
from berth.whatif.migrating import Fleet
from berth.whatif.placing import Placer, clauses, turn
from berth.words import counted, listed, pod_name, titles

_CAUSES_GIVEN_MAX = 50
_MARGIN = "it is a spare, since so many pods will not move exactly as rehearsed; plan again after"


def plan_removal(
    placer: Placer,
    names: Sequence[str],
    survive: str | None = None,
    copy: Placer | None = None,
    *,
    heed_local_storage: bool = True,
) -> Search[RemovePlan]:
    """`names` may go. `survive` is `node` or `zone`, and needs a `copy` of the cluster."""
    trials, ledger = Trials(placer), placer.engine.ledger
    domains = _domains(list(ledger.nodes.values()), survive)
    launchers, unmigratable = with_vms(Fleet(placer.engine), [], set(ledger.nodes))
    by_uid = {pod.uid: pod for pod, _ in launchers}
    rehearsal = Rehearsal(trials, by_uid)
    pods_on = {name: rehearsal.pods_on(name) for name in names}
    holds = Holds(placer, pods_on, unmigratable, heed_local_storage=heed_local_storage)
    held = {name: holds.on(ledger.nodes[name]) for name in names}
    # The scheduler is about to place those that fit, so their room is not spare.
    waiting = [pod for pod in waiting_pods(placer) if not pod.gates and not pod.unsupported]
    stuck = len(waiting) - len(trials.place(waiting))
    candidates = [name for name in names if not held[name]]
    moving = [pod for name in candidates for pod in rehearsal.pods_on(name) if must_move(pod)]
    unknown = unread_reasons(ledger, "drain", moving)

    today, short_today = Rehearsal(Trials(copy or placer), by_uid), list[str]()

    def stranded_today(domain: str) -> int:
        with today.trials.tentatively():
            count = len(today.lose(domains[domain]))
        short_today.extend([domain] * bool(count))
        return count

    search = RemoveSearch(rehearsal, holds, candidates, domains, cache(stranded_today))
    found = yield from search.search()
    for done, domain in enumerate(() if found.order else domains):
        yield Progress(done, len(domains), "losses tried")
        search.stranded_today(domain)
    placer.last_resorts.clear()
    with trials.tentatively() as kept:
        rehearsal.cordon(found.order)
        for name in found.order:
            rehearsal.drain(name, kept)
        notes = [*placer.notes(), *_notes(found, rehearsal, stuck)]
        staying = [name for name in candidates if name not in found.order]
        for done, name in enumerate(staying):
            yield Progress(done, len(staying), "nodes that stay explained")
            needed, with_causes = search.needed.get(name), done < _CAUSES_GIVEN_MAX
            if by_budget := holds.after(name, found.order):
                held[name] = by_budget
            elif name in search.spares:
                held[name] = Kept(name, "margin", None, _MARGIN)
            elif search.spares and (pod := search.crowded.get(name)):
                # The spares' room would hide the cause, so this is from before they were kept.
                text = f"{pod_name(pod)} fits on no other node that stays, the spares aside"
                held[name] = kept_by(name, pod, "no-room", text)
            else:
                held[name] = _why_needed(rehearsal, name, needed, found, with_causes=with_causes)
    plan = RemovePlan(
        answer="",
        as_of=placer.now,
        remove=tuple(found.order),
        moves=tuple(
            PlannedMove(PodRef(p.namespace, p.name, p.uid), *ends) for p, *ends in found.moves
        ),
        keep=tuple(filter(None, held.values())),
        best=found.best,
        at_most=found.at_most,
        notes=tuple(notes),
        unknown=unknown,
    )
    return replace(plan, answer=_answer(plan, len(names), survive, sorted(short_today)))


def _domains(nodes: list[Node], survive: str | None) -> dict[str, list[str]]:
    domains = defaultdict[str, list[str]](list)
    for node in sorted(nodes, key=lambda node: node.name) if survive else ():
        if domain := node.name if survive == "node" else zone_of(node):
            domains[domain].append(node.name)
    if survive == "zone" and len(domains) < 2:
        found = f"all are in {next(iter(domains))}" if domains else f"none has the label {ZONE}"
        raise InputError(f"survive: the nodes must be in two zones or more, and {found}")
    if survive == "zone" and (rest := sorted(node.name for node in nodes if not zone_of(node))):
        domains["the nodes with no zone"] = rest
    return dict(sorted(domains.items()))


def _why_needed(
    rehearsal: Rehearsal, name: str, needed: Needed | None, found: Found, *, with_causes: bool
) -> Kept:
    """Tries to drain it after the planned nodes."""
    trials = rehearsal.trials
    with trials.tentatively():
        rehearsal.cordon([name])
        pods = rehearsal.evict([name])
        moved_in = {pod.uid for pod, _, node in found.moves if node == name}
        # If its own pods could leave, it is those that the plan moves there which hold it.
        pods.sort(key=lambda pod: (pod.uid in moved_in, -pod.requests.get(CPU, 0)))
        placed = trials.place(pods, all_or_none=True)
        if pod := next((pod for pod in sorted(pods, key=turn) if pod.uid not in placed), None):
            text = pod_name(pod) + ", which would move there," * (pod.uid in moved_in)
            text += " fits on no other node" + " that stays" * bool(found.order)
            if with_causes:
                results = FilterResults(trials.placer.context(pod), frozenset([name, *found.order]))
                text += f" ({results.summary()})"
            return kept_by(name, pod, "no-room", text)
    if needed is None:
        return Kept(name, "untried", None, "the search ended before it checked a plan with it")
    waits = f"without it, {pod_name(needed.pod)} would wait"
    if needed.after_losing:
        return kept_by(name, needed.pod, "reserve", f"{waits} if {needed.after_losing} were lost")
    return kept_by(name, needed.pod, "no-room", f"{waits} if the pods moved in another order")


def _notes(found: Found, rehearsal: Rehearsal, stuck: int) -> Iterator[str]:
    pods = [pod for pod, _, _ in found.moves]
    if jobs := [pod for pod in pods if pod.controller and pod.controller.kind == "Job"]:
        yield f"Jobs' pods start their work again: {titles(jobs)}"
    if lost := [pod for pod in pods if not pod.controller and is_marked_safe(pod)]:
        yield f"marked safe to evict, but no controller will make them again: {titles(lost)}"
    if with_data := [pod for pod in pods if local_storage(pod)]:
        yield f"these lose the data in an emptyDir or a hostPath: {titles(with_data)}"
    if tolerant := [pod for pod in pods if tolerated(CORDON, pod.tolerations)]:
        yield f"these tolerate a cordon, and may return until the node is gone: {titles(tolerant)}"
    zones = {zone_of(node) for node in rehearsal.nodes.values()} - {""}
    zones -= {zone_of(node) for name, node in rehearsal.nodes.items() if name not in found.order}
    if zones:
        yield f"no node is left in {listed(sorted(zones))}"
    if stuck:
        yield f"no room is kept for {counted(stuck, 'waiting pod')} that no node can take now"


def _answer(plan: RemovePlan, among: int, survive: str | None, short_today: list[str]) -> str:
    nodes, pods = counted(among, "node"), counted(len(plan.moves), "pod")
    if plan.remove:
        text = f"{len(plan.remove):,} of {nodes} can go, and {pods} would move."
        text += " Cordon them all, then drain them in this order." * (len(plan.remove) > 1)
    else:
        text = "No node can go."
    if short_today:
        text += (
            f" Losing {listed(short_today).replace(' and ', ' or ')} leaves pods waiting even "
            f"today, but the loss of no {survive} would leave more."
        )
    elif survive and plan.remove:
        text += f" There is still room to lose any one {survive}."
    if not plan.best:
        text += f" It is not known to be the best: by requests alone, {plan.at_most:,} might go."
    elif plan.remove and plan.keep:
        text += " No larger set passes the check."
    if plan.unknown:
        return f"Cannot tell: {clauses(plan.unknown)}. As far as Berth can see: {text}"
    return text
