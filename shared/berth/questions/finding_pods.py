"""Finds the pods that a user names: one pod, a workload's, or a gang's."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import cast

from berth.errors import InputError
from berth.events.ledger import Ledger
from berth.explain.kueue import Queues
from berth.explain.missing_pods import MissingPods
from berth.manifests.custom_workloads import role_of
from berth.model.gang import GROUP_KINDS, Group
from berth.model.pod import Pod
from berth.model.visibility import is_visible
from berth.questions.source import PODS_MAX, ClusterSource, ClusterState, PodVersion, StateLost
from berth.questions.workloads import (
    OPERATED_KINDS,
    POD_GROUP,
    Target,
    Workload,
    parse_target,
    workload_of,
)
from berth.words import listed, nearest

Latest = Callable[[], ClusterState]
"""Gives the latest state, which is slow to get and not always needed."""


def find_pods(
    source: ClusterSource, text: str, namespace: str | None, latest: Latest | None = None
) -> tuple[Target, list[PodVersion]]:
    """Existing pods come first. Without a namespace, the name must be unique among namespaces.

    With `latest`, a workload that has never had a pod is found too.
    """
    targets = parse_target(text, namespace)
    for target in targets:
        if target.kind == "Pod":
            found = source.pods(target.namespace, target.name)
        else:
            found = source.pods_of(target.namespace, Workload(target.kind, target.name))
        if not found and latest and target.kind in (POD_GROUP, *OPERATED_KINDS):
            found = _existing_pods(latest, target)
        if found:
            return _in_one_namespace(target, found)
    wanted, known = targets[0], []
    if latest and wanted.kind != "Pod":
        with suppress(StateLost):
            known = sorted(set(_known_workloads(latest().ledger)))
    named = sorted(
        t for t in known if t[1:] == wanted[1:] and wanted.namespace in (None, t.namespace)
    )
    if len(named) > 1:
        raise _in_several(wanted, named)
    if named:
        return named[0], []
    source.require("Pod")
    raise InputError(_unknown(source, wanted, known))


def is_of(pod: Pod, target: Target) -> bool:
    if target.namespace not in (None, pod.namespace):
        return False
    if target.kind == "Pod":
        return pod.name == target.name
    if target.kind == POD_GROUP:
        return pod.gang is not None and pod.gang.name == target.name
    if (owner := pod.controller) is None:
        return False
    applied = role_of(pod)[0] if target.kind in OPERATED_KINDS else workload_of(pod)
    return target[1:] in (applied, (owner.kind, owner.name))


def groups_in(ledger: Ledger) -> Iterator[tuple[Group, Target]]:
    """Each group by its own name, and by that of its job."""
    for kind in GROUP_KINDS:
        for group in cast(dict[str, Group], ledger.objects[kind]).values():
            yield group, Target(group.namespace, POD_GROUP, group.name)
            if owner := group.controller:
                yield group, Target(group.namespace, owner.kind, owner.name)


def _known_workloads(ledger: Ledger) -> Iterator[Target]:
    for each in MissingPods(ledger).controllers(every=True):
        yield Target(each.namespace, each.kind, each.name)
    yield from (target for _, target in groups_in(ledger))
    for workload in Queues(ledger).workloads.values():
        yield from (Target(workload.namespace, o.kind, o.name) for o in workload.owners)


def _existing_pods(latest: Latest, target: Target) -> list[PodVersion]:
    """Those that wait come first, in case there are too many."""
    with suppress(StateLost):
        ledger, time, _ = latest()
        pods = [p for p in ledger.pods.values() if is_of(p, target) and is_visible(p.namespace)]
        pods.sort(key=lambda pod: (not pod.awaits_node, pod.name))
        return [PodVersion(pod, time, None) for pod in pods[:PODS_MAX]]
    return []


def _in_several(target: Target, choices: list[Target]) -> InputError:
    return InputError(f"{str(target)!r} is in several namespaces; there are {listed(choices, 5)}")


def _in_one_namespace(target: Target, found: list[PodVersion]) -> tuple[Target, list[PodVersion]]:
    existing = [version for version in found if version.valid_to is None]
    namespaces = sorted({version.pod.namespace for version in existing or found})
    if len(namespaces) > 1:
        raise _in_several(target, [target._replace(namespace=each) for each in namespaces])
    pods = [version for version in found if version.pod.namespace == namespaces[0]]
    return target._replace(namespace=namespaces[0]), pods


def _unknown(source: ClusterSource, wanted: Target, controllers: list[Target]) -> str:
    known = [Target(namespace, *workload) for namespace, workload in source.workloads()]
    known = sorted({*known, *(each for each in controllers if each.kind == wanted.kind)})
    if wanted.kind == "Pod":
        split = (name.partition("/") for name in source.pod_names())
        known += [Target(namespace, "Pod", name) for namespace, _, name in split]
    by_name: dict[str, list[Target]] = {}
    for target in known:
        if is_visible(target.namespace or ""):
            by_name.setdefault(target.name, []).append(target)
    near = [
        str(target)
        for name in nearest(wanted.name, by_name)
        for target in sorted(by_name[name], key=lambda each: each.namespace != wanted.namespace)
    ]
    hint = f"; the nearest: {', '.join(near[:5])}" if near else ""
    return f"Berth has seen no pod{' of' * (wanted.kind != 'Pod')} {str(wanted)!r}{hint}"
