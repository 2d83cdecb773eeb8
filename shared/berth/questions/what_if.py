"""`berth fit`, `berth drain` and `berth vm`: gets the cluster's state and asks `berth.whatif`."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, get_args

from msgspec.structs import replace

from berth.client.types import JobProgress
from berth.errors import InputError
from berth.events.types import LOG_START, Configured
from berth.explain.context import profile_for
from berth.explain.unread import unread_reasons
from berth.files.documents import Document
from berth.manifests import read_manifests
from berth.manifests.custom_workloads import role_of
from berth.manifests.manifest import Identity
from berth.manifests.reading import Manifests
from berth.manifests.workloads import TooManyPods
from berth.model.config import Config
from berth.model.pod import Pod
from berth.model.policies import PolicyObject
from berth.questions import release
from berth.questions.own_namespace import check_affinity, check_documents
from berth.questions.requests import DrainRequest, FitRequest
from berth.questions.source import ClusterSource, engine_of
from berth.questions.workloads import Target
from berth.tsc.hints import Hinter
from berth.whatif import draining, fitting
from berth.whatif.additions import add_objects
from berth.whatif.answer import Drain, Fit, Vms
from berth.whatif.migrating import judge_vms
from berth.whatif.placing import Placer, successor
from berth.whatif.rollouts import Upgrade
from berth.words import listed

FIT_PODS_MAX = 10_000
_ASK_FOR_FEWER = "with fewer replicas, the answer says how many more would fit"
_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")
_ON_TOP = "in the cluster already, and counted here on top of that; --upgrade would replace them"
_NO_PODS = (
    "the files hold no pods or workloads that make any; "
    "for one with replicas: 0, set 1, and the answer says how many more would fit"
)


def fit(source: ClusterSource, request: FitRequest, at: datetime | None) -> Fit:
    placer, notes = placer_at(source, at, request.config)
    ledger = placer.engine.ledger
    nodes = list(ledger.nodes.values())
    if not _NAMESPACE.fullmatch(namespace := request.namespace or "default"):
        raise InputError(f"namespace: {namespace!r} is not a namespace's name")
    vms = Hinter.of(nodes, ledger.objects)
    policies = [
        x for kind in get_args(PolicyObject) for x in ledger.objects[kind.__name__].values()
    ]
    running = [pod for pod in ledger.pods.values() if not pod.finished]
    documents = [Document(each.where, each.content) for each in request.documents]
    check_documents(documents, namespace)
    if not_run := [each.where for each in documents if not release.is_installed(each)]:
        notes.append(f"skipped Helm hooks that no install or upgrade runs: {listed(not_run)}")
        documents = list(filter(release.is_installed, documents))
    try:
        manifests = read_manifests(
            documents,
            nodes,
            FIT_PODS_MAX,
            [*vms.vms, *vms.kubevirts, *policies],
            namespace=namespace,
            replaced=[pod for pod in running if not pod.terminating] if request.upgrade else (),
        )
    except TooManyPods as error:
        raise InputError(f"{error}; {_ASK_FOR_FEWER}") from error
    check_affinity(manifests.objects)
    refusals = list(release.refused_claims(ledger, manifests.objects))
    for quota, name in release.object_limits(ledger, documents, namespace):
        if quota.hard[name]:
            notes.append(f"{name} of ResourceQuota {quota.key} is not checked")
        else:
            refusals.append(f"ResourceQuota {quota.key} allows no {name}")
    added = add_objects(placer.engine, manifests.objects, manifests.admitted, manifests.classless)
    namespaces = {pod.namespace for pod in added.pods}
    namespaces |= {each[1] for each in (*manifests.strategies, *manifests.minimums)}
    present = _by_role(pod for pod in running if pod.namespace in namespaces)
    roles, unjudged = _by_role(added.pods), list(manifests.unjudged)
    unjudged += [*added.unjudged, *release.misdirected(ledger, manifests.objects)]
    upgrades = {}
    if request.upgrade:
        upgrades = dict(_upgrades(placer, roles, present, manifests))
    elif both := sorted(map(str, roles.keys() & present.keys())):
        notes.append(f"{_ON_TOP}: {listed(both)}")
    roles |= _scaled_up(present, manifests, unjudged)
    pods = [pod for of_role in roles.values() for pod in of_role]
    if not (pods or unjudged or refusals or request.upgrade):
        raise InputError("; ".join([_NO_PODS, *manifests.notes]))
    if len(pods) > FIT_PODS_MAX:
        raise InputError(
            f"the files come to {len(pods):,} pods, and {FIT_PODS_MAX:,} is the most; "
            + _ASK_FOR_FEWER
        )
    workloads = {}
    for role, of_role in roles.items():
        if clause := placer.why_unjudged(str(role), of_role[0]):
            unjudged.append(clause)
            upgrades.pop(str(role), None)
        else:
            workloads[str(role)] = of_role
    notes += _about_schedulers(placer, pods)
    hooks = release.early_hooks(documents, namespace)
    first = [str(role) for role in roles if role.workload in hooks and str(role) in workloads]
    found = fitting.fit(placer, workloads, added, upgrades, first)
    refusals += release.multi_attached(ledger, found, workloads, upgrades)
    found = fitting.with_refusals(found, refusals)
    found = fitting.with_unknown(found, unjudged, unread_reasons(ledger, "fit", pods))
    return replace(found, notes=(*manifests.notes, *added.notes, *found.notes, *notes))


def _about_schedulers(placer: Placer, pods: list[Pod]) -> Iterator[str]:
    others = {pod.scheduler for pod in pods} - {"default-scheduler", "berth"}
    if foreign := sorted(name for name in others if profile_for(placer.engine, name) != name):
        yield f"judged by Berth's rules, not by those of the scheduler named: {listed(foreign)}"


class _Role(NamedTuple):
    """A workload, or one part of a workload that has several pod templates."""

    workload: Identity
    name: str

    def __str__(self) -> str:
        kind, namespace, name = self.workload
        return str(Target(namespace, kind, name)) + f"/{self.name}" * bool(self.name)


def _by_role(pods: Iterable[Pod]) -> dict[_Role, list[Pod]]:
    found: dict[_Role, list[Pod]] = {}
    for pod in pods:
        (kind, name), role = role_of(pod)
        found.setdefault(_Role((kind, pod.namespace, name), role), []).append(pod)
    return found


def _upgrades(
    placer: Placer, new: dict[_Role, list[Pod]], old: dict[_Role, list[Pod]], manifests: Manifests
) -> Iterator[tuple[str, Upgrade]]:
    """Also removes the terminating pods of those workloads, which are about to go anyway."""
    for role, pods in old.items():
        if role in new or role.workload in manifests.strategies:
            for pod in pods:
                if pod.terminating:
                    placer.remove(pod)
            strategy = manifests.strategies.get(role.workload, {}).get(role.name)
            staying = [pod for pod in pods if not pod.terminating]
            if any(pod.gang for pod in (*staying, *new.get(role, ()))):
                for pod in staying:  # No rollout is simulated: a gang is replaced whole.
                    placer.remove(pod)
                continue
            yield str(role), Upgrade(staying, *(strategy or (0, len(new.get(role, ())))))


def _scaled_up(
    present: dict[_Role, list[Pod]], manifests: Manifests, unjudged: list[str]
) -> dict[_Role, list[Pod]]:
    """The pods that an autoscaler in the files would add to a workload that is not in them."""
    found = {}
    for role, pods in present.items():
        staying = sorted(
            (p for p in pods if not p.terminating), key=lambda p: (str(p.created), p.name)
        )
        missing = manifests.minimums.get(role.workload, 0) - len(staying)
        if staying and missing > 0 and role.workload not in manifests.strategies:
            if role.name or staying[-1].claims or missing > FIT_PODS_MAX:
                unjudged.append(
                    f"an autoscaler would add pods to {role}, which is not in the files"
                )
                continue
            like = successor(staying[-1])
            found[role] = [
                replace(like, name=f"{like.name}-{n}", uid=f"{like.uid}-{n}")
                for n in range(missing)
            ]
    return found


def drain(
    source: ClusterSource, request: DrainRequest, at: datetime | None
) -> Iterator[Drain | JobProgress]:
    """Yields its progress first, since a zone of a large cluster has tens of thousands of pods."""
    placer, notes = placer_at(source, at, request.config)
    source.require("Node")
    names = draining.choose_nodes(placer.engine.ledger.nodes, request.nodes, request.selector)
    table = placer.engine.cluster.table
    yield JobProgress(
        0, sum(len(table.pods_on[table.row_of[name]]) for name in names), "pods judged"
    )
    found = draining.drain(placer, names)
    yield replace(found, notes=(*found.notes, *notes))


def vms(source: ClusterSource, namespace: str | None, name: str | None, at: datetime | None) -> Vms:
    placer, notes = placer_at(source, at, None)
    source.require("VirtualMachineInstance")
    found = judge_vms(placer, namespace, name)
    return replace(found, notes=(*found.notes, *notes))


def placer_at(
    source: ClusterSource, at: datetime | None, config: Config | None
) -> tuple[Placer, list[str]]:
    """Also returns the notes that every answer about this state should carry."""
    state = source.state_at(at)
    engine = engine_of(state.ledger)
    if config:
        if not (config.profiles or config.kubernetes_version):
            raise InputError("config: it has no profiles")
        engine.apply(Configured(LOG_START, config.in_place_of(engine.ledger.config)))
        for profile in config.profiles:
            engine.pipeline(profile.name)
    notes = []
    if engine.ledger.config and engine.ledger.config.extenders:
        notes.append("extenders are not called, and may refuse nodes that count here")
    return Placer(engine, state.time), [*notes, *state.notes]
