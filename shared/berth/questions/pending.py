"""`berth pending`: every waiting pod with its diagnosis, and like pods together."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.client.types import Diagnosed, Pending, WaitingPod
from berth.engine.engine import Engine
from berth.events.ledger import Ledger
from berth.explain.answer import Advice, Diagnosis
from berth.explain.context import PodContext, profile_for
from berth.explain.diagnosis import advice_for, diagnose, finding_for, shape_of
from berth.explain.kueue import Queues
from berth.explain.missing_pods import MissingPods, failure_of
from berth.explain.outside import Advised, OutsideCauses, bind_refused, not_starting
from berth.model.decision import PodRef
from berth.model.pod import Pod
from berth.model.workload import workload_of
from berth.questions.source import ClusterSource, engine_of
from berth.questions.workloads import POD_GROUP, Target

# Advice is proved by trials, which cost far more than a diagnosis.
ADVISED_GROUPS_MAX = 100

_Judged = tuple[Pod, Advised | None]


def pending(
    source: ClusterSource, namespace: str | None, older_than: timedelta, at: datetime | None = None
) -> Pending:
    ledger, now, notes = source.state_at(at)

    def is_wanted(its_namespace: str, since: datetime | None) -> bool:
        is_old = not older_than or since is None or now - since >= older_than
        return is_old and namespace in (None, its_namespace)

    pods = [p for p in ledger.pods.values() if p.phase == "Pending" and not p.terminating]
    pods = [pod for pod in pods if is_wanted(pod.namespace, pod.created)]
    pods.sort(key=lambda pod: (pod.created or now, pod.namespace, pod.name))
    waiting = [pod for pod in pods if pod.node is None]
    if not waiting:
        source.require("Pod")
    groups = _diagnosed(engine_of(ledger), waiting, now) if waiting else []
    if len(groups) > ADVISED_GROUPS_MAX:
        notes += (f"only the first {ADVISED_GROUPS_MAX} groups have advice; ask `berth why`",)
    stuck = [(pod, found) for pod in pods if (found := not_starting(pod))]
    others = [group for _, group in _grouped(stuck)]
    without_pods = (*_refused(ledger), *_queued(ledger, groups))
    others += [each for each in without_pods if is_wanted(each.namespace, each.since)]
    others.sort(key=lambda each: (each.since or now, each.namespace, each.name))
    if at:
        groups, others = list(map(_without_commands, groups)), list(map(_without_commands, others))
    return Pending(len(waiting), [], now, namespace, groups, others, list(notes))


def _without_commands(group: Diagnosed) -> Diagnosed:
    """A command about the past would be run on the present."""
    return replace(group, advice=group.advice and replace(group.advice, commands=()))


def _diagnosed(engine: Engine, waiting: list[Pod], now: datetime) -> list[Diagnosed]:
    ledger, outside = engine.ledger, OutsideCauses(engine.ledger)
    by_shape: dict[bytes, Diagnosis | None] = {}

    def judge(pod: Pod) -> _Judged:
        if ledger.reserved_node(pod.uid):
            return pod, bind_refused(pod)
        shape = shape_of(pod, engine)
        if shape not in by_shape:
            by_shape[shape] = diagnose(engine, pod, now, ledger.standing.get(pod.uid))
        inside = by_shape[shape]
        return pod, outside.of(pod, inside) or (Advised(inside) if inside else None)

    groups: list[Diagnosed] = []
    for pod, group in _grouped(map(judge, waiting)):
        if group.diagnosis and not group.advice and len(groups) < ADVISED_GROUPS_MAX:
            group = replace(group, advice=_advice(engine, pod, group.diagnosis, now))
        groups.append(group)
    return groups


def _advice(engine: Engine, pod: Pod, diagnosis: Diagnosis, now: datetime) -> Advice | None:
    is_nominated = pod.uid in engine.ledger.nominations and "gang" not in diagnosis.figures
    if diagnosis.code in ("cannot-tell", "error") or is_nominated:
        return None
    profile, latest = profile_for(engine, pod.scheduler), engine.ledger.standing.get(pod.uid)
    found = finding_for(PodContext(engine, pod, profile, now, latest))
    return advice_for(found) if found else None


def _grouped(judged: Iterable[_Judged]) -> list[tuple[Pod, Diagnosed]]:
    """Each group with its first pod, in the order of those."""
    groups: dict[tuple[Target, str | None], tuple[Pod, Diagnosed]] = {}
    for pod, found in judged:
        diagnosis, advice = found or (None, None)
        gang = (
            (POD_GROUP, pod.gang.name)
            if pod.gang and diagnosis and "gang" in diagnosis.figures
            else None
        )
        target = Target(pod.namespace, *(gang or workload_of(pod) or ("Pod", pod.name)))
        key = (target, diagnosis.code if diagnosis else None)
        if key not in groups:
            said = pod.status.unscheduled if pod.status else None
            name, message = str(target._replace(namespace=None)), said.message if said else None
            group = Diagnosed(pod.namespace, name, pod.created, diagnosis, advice, [], message)
            groups[key] = pod, replace(group, scheduler=pod.scheduler)
        group = groups[key][1]
        own = None if diagnosis == group.diagnosis else diagnosis
        group.pods.append(WaitingPod(PodRef(pod.namespace, pod.name, pod.uid), pod.created, own))
    return list(groups.values())


def _queued(ledger: Ledger, groups: list[Diagnosed]) -> Iterator[Diagnosed]:
    """The jobs that Kueue holds back before they have any pod."""
    queues = Queues(ledger)
    told = {(g.namespace, g.diagnosis.figures.get("workload")) for g in groups if g.diagnosis}
    for each in queues.workloads.values():
        owner = next((owner for owner in each.owners if owner.kind != "Pod"), None)
        if owner and (each.namespace, each.name) not in told and (found := queues.diagnosis(each)):
            name = str(Target(None, owner.kind, owner.name))
            since = each.no_quota.since if each.no_quota else None
            yield Diagnosed(each.namespace, name, since, found, None, [])


def _refused(ledger: Ledger) -> Iterator[Diagnosed]:
    missing = MissingPods(ledger)
    for each in missing.controllers():
        if found := missing.refusal(each):
            name, failure = str(Target(None, each.kind, each.name)), failure_of(each)
            yield Diagnosed(each.namespace, name, failure.since if failure else None, *found, [])
