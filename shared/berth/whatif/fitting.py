"""Whether some workloads fit beside what the cluster already runs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.explain.daemons import is_daemon
from berth.model.limits import filter_weight
from berth.model.pod import Pod
from berth.whatif.additions import Additions
from berth.whatif.answer import Fit, Limit, Obstacle, Rollout, WorkloadFit
from berth.whatif.creating import Creator
from berth.whatif.headroom import headroom
from berth.whatif.placing import Placer, clauses
from berth.whatif.rollouts import Upgrade, roll_out
from berth.words import counted, listed

TRIALS_MAX = 2000
"""Replicas placed one by one in order to count them, shared among the workloads."""
_TRIALS_MIN = 100
_ORDINARY_WEIGHT = 8
"""A pod whose filters cost more gets fewer trials."""


def fit(
    placer: Placer,
    workloads: Mapping[str, Sequence[Pod]],
    added: Additions | None = None,
    upgrades: Mapping[str, Upgrade] = {},
    first: Sequence[str] = (),
) -> Fit:
    """Places all the workloads together, then counts how far each alone could grow.

    Each of those in `first` runs alone and ends, before any of the others starts.
    """
    added = added or Additions([])
    earlier = [fit(placer, {name: workloads[name]}, added).workloads[0] for name in first]
    workloads = {name: pods for name, pods in workloads.items() if name not in first}
    rollouts: dict[str, tuple[Rollout | None, Obstacle | None]] = {}
    if upgrades:
        with placer.engine.cluster.transaction():
            creator = Creator(placer, added)
            progress = roll_out(creator, workloads, upgrades)
            rollouts = {name: each.result() for name, each in progress.items()}
            if all(each.done for each in progress.values()):
                nodes = {uid: n for each in progress.values() for uid, n in each.nodes.items()}
                return _answer(creator, workloads, nodes, rollouts, earlier)
        placer.last_resorts.clear()
    # If a rollout is stuck, this tells whether its pods would fit even once the old ones are gone.
    with placer.engine.cluster.transaction():
        creator = Creator(placer, added)
        for pod in (pod for upgrade in upgrades.values() for pod in upgrade.old):
            creator.delete(pod)
        nodes = placer.place_all((p for pods in workloads.values() for p in pods), creator.create)
        return _answer(creator, workloads, nodes, rollouts, earlier)


def _answer(
    creator: Creator,
    workloads: Mapping[str, Sequence[Pod]],
    nodes: dict[str, str],
    rollouts: Mapping[str, tuple[Rollout | None, Obstacle | None]],
    earlier: Sequence[WorkloadFit],
) -> Fit:
    notes = creator.placer.notes()  # Before further replicas are tried.
    trials = max(TRIALS_MAX // max(len(workloads), 1), _TRIALS_MIN)
    found = list(earlier)
    for name, pods in workloads.items():
        rollout, obstacle = rollouts.get(name, (None, None))
        spread = Counter(nodes[pod.uid] for pod in pods if pod.uid in nodes)
        if left_out := next((pod for pod in pods if pod.uid not in nodes), None):
            obstacle = creator.obstacle(left_out, suggest=True)
        each = WorkloadFit(
            workload=name,
            wanted=len(pods),
            placed=spread.total(),
            nodes=dict(spread.most_common()),
            obstacle=obstacle,
            rollout=rollout,
        )
        can_grow = not (obstacle or is_daemon(pods[0]) or pods[0].gang)
        found.append(_with_headroom(each, creator, pods[-1], trials) if can_grow else each)
    fits = not any(each.obstacle for each in found)
    answer = _yes(found) + _waits(found) if fits else _no(found)
    now = creator.placer.now
    return Fit(answer=answer, fits=fits, as_of=now, workloads=tuple(found), notes=notes)


def _with_headroom(found: WorkloadFit, creator: Creator, pod: Pod, trials: int) -> WorkloadFit:
    trials = max(trials * _ORDINARY_WEIGHT // max(filter_weight(pod), _ORDINARY_WEIGHT), 1)
    more, is_bound, limits = headroom(creator.placer, pod, trials)
    if (quota := creator.quota_room(pod)) and quota[0] <= more:
        more, is_bound, limits = quota[0], False, (Limit(quota[1], 0),)
    return replace(found, more=more, more_is_bound=is_bound, limits=limits)


def with_refusals(found: Fit, refusals: Sequence[str]) -> Fit:
    if not refusals:
        return found
    lead = "No:" if found.fits else f"{found.answer} Also,"
    return replace(found, answer=f"{lead} {clauses(refusals)}.", fits=False)


def with_unknown(found: Fit, unjudged: Sequence[str], unread: Sequence[str]) -> Fit:
    """More pods cannot turn a No into a Yes, but an object that could not be read can."""
    unknown = (*unread, *unjudged)
    if not unknown:
        return found
    if found.fits or unread:
        rest = (
            f" As far as Berth can see, {'the rest fits' if found.fits else 'not all of it fits'}."
        )
        answer = f"Cannot tell: {clauses(unknown)}.{rest * bool(found.workloads)}"
    else:
        answer = f"{found.answer} Also, {clauses(unknown)}."
    return replace(found, answer=answer, fits=False, unknown=unknown)


def _waits(found: Sequence[WorkloadFit]) -> str:
    names = [each.workload for each in found if each.rollout and each.rollout.outcome == "waits"]
    return f" Some new pods of {listed(names)} would wait until old ones have gone." * bool(names)


def _yes(found: Sequence[WorkloadFit]) -> str:
    pods = counted(sum(each.wanted for each in found), "pod")
    if not found:
        return "Yes: the files make no pods."
    if len(found) > 1:
        return f"Yes: all {len(found):,} workloads fit together, {pods} in all."
    [only] = found
    lead = f"Yes: {only.workload} fits ({pods})"
    if only.more is None:
        return f"{lead}."
    # A replica of a JobSet or its like is several pods. Such a name ends in a role.
    unit = "pod" if only.workload.count("/") > 2 else "replica"
    more = counted(only.more, f"more {unit}")
    if only.more_is_bound:
        return f"{lead}, and so would at least {more}."
    room = f"and so would {more}" if only.more else f"with no room for another {unit}"
    if not only.limits:
        return f"{lead}, {room}."
    return f"{lead}, {room}. What stops it then: {only.limits[0]}."


def _no(found: Sequence[WorkloadFit]) -> str:
    short = [each for each in found if each.placed < each.wanted]
    if not short:
        return _no_rollout([each for each in found if each.obstacle])
    causes = {
        each.obstacle.summary if each.obstacle and each.obstacle.gang else "" for each in short
    }
    if len(causes) == 1 and all(causes):
        return f"No: {causes.pop()}."
    if len(short) > 1:
        missing = counted(sum(each.wanted - each.placed for each in short), "pod")
        names = listed([each.workload for each in short])
        refused = all(each.obstacle and each.obstacle.refused for each in short)
        verb = "be refused" if refused else "not fit"
        return f"No: {missing} would {verb}, in {len(short):,} workloads ({names})."
    [only] = short
    assert only.obstacle is not None
    share, cause = f"only {only.placed:,} of the {only.wanted:,} pods", only.obstacle.summary
    if only.obstacle.refused:
        created = share if only.placed else "no pod"
        return f"No: {created} of {only.workload} would be created: {cause}."
    if not only.placed:
        return f"No: {only.workload} fits nowhere ({cause})."
    return f"No: {share} of {only.workload} would fit. The next fits nowhere ({cause})."


def _no_rollout(stuck: Sequence[WorkloadFit]) -> str:
    """For workloads that would fit if the old pods were deleted first."""
    first = min(stuck, key=lambda each: not each.rollout or each.rollout.outcome != "stalls")
    assert first.obstacle is not None
    name, rollout, cause = first.workload, first.rollout, first.obstacle.summary
    others = [each.workload for each in stuck if each is not first]
    also = f" The same goes for {listed(others)}." * bool(others)
    if rollout is None:
        return f"No: {name} would find no room after the other rollouts ({cause}).{also}"
    if rollout.outcome != "stalls":
        return (
            f"No: there is no room for the surge of {name} ({cause}). Its rollout would still "
            f"finish, but more slowly; with maxSurge: 0 it needs no spare room.{also}"
        )
    remedy = "maxUnavailable of 1" if not rollout.max_unavailable else "higher maxUnavailable"
    return (
        f"No: the rollout of {name} would stall at {rollout.started:,} of {first.wanted:,} new "
        f"pods ({cause}). They fit once the old pods are gone, so try a {remedy}.{also}"
    )
