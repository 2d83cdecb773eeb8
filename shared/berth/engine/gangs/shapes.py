"""Groups a gang's waiting members into shapes: pods that the filters treat alike."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from berth.engine.pipeline import Pipeline
from berth.engine.plugins.pod_topology_spread import PodTopologySpread
from berth.engine.preemption.by_requests import demands_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_matching import covers
from berth.model.devices import ResourceClaim
from berth.model.limits import filter_weight
from berth.model.pod import Pod, PodAffinity
from berth.model.quantity import CPU, MEMORY, is_extended

# A label with more values than this is taken to number the replicas, unless a member selects by it.
_ROLES_MAX = 3
_COMPARED_MAX = 16


@dataclass(eq=False, slots=True)
class Shape:
    pods: list[Pod]
    demands: list[tuple[str, int]]
    weight: int
    is_uniform: bool
    """Whether one pod's failure means that the others would fail. Their volumes may differ."""
    gains_from_others: bool = False
    """Whether placing another member can open a node to it, as affinity and spread can."""

    @property
    def first(self) -> Pod:
        return self.pods[0]


def shapes_of(pods: list[Pod], pipeline: Pipeline, cluster: Cluster) -> list[Shape]:
    """The largest come first: by devices, then cpu, then memory."""
    kept, grouped = _role_labels(pods), defaultdict[bytes, list[Pod]](list)
    for pod in pods:
        labels = {key: value for key, value in pod.labels.items() if key in kept}
        bare = replace(pod, name="", uid="", created=None, status=None, controller=None)
        bare = replace(bare, generation=0, labels=labels, claims=(), resource_claims=())
        parts = (bare, len(pod.claims), pod.resource_claims and [*_device_needs(pod, cluster)])
        grouped[msgspec.json.encode(parts, order="deterministic")].append(pod)
    shapes = [_shape(alike, pipeline, cluster) for alike in grouped.values()]
    spread = [each for each in pipeline.filters if isinstance(each, PodTopologySpread)]
    for shape in shapes:
        near = (shape.first.pod_affinity or PodAffinity()).near
        shape.gains_from_others = (
            any(plugin.looks_beyond_node(shape.first, cluster) for plugin in spread)
            or (bool(near) and len(shapes) > _COMPARED_MAX)
            or any(covers(term, other.first, cluster) for term in near for other in shapes)
        )
    return sorted(shapes, key=_size, reverse=True)


def _shape(pods: list[Pod], pipeline: Pipeline, cluster: Cluster) -> Shape:
    pod = pods[0]
    shares_devices = any(not entry.template for entry in pod.resource_claims)
    extended = bool(cluster.ledger.config and cluster.ledger.config.extenders)
    weight = filter_weight(pod, with_numa=bool(cluster.ledger.topologies))
    is_uniform = not (pod.claims or shares_devices or extended)
    return Shape(pods, demands_of(pod, pipeline), weight, is_uniform)


def _size(shape: Shape) -> tuple[int, ...]:
    pod = shape.first
    devices = len(pod.resource_claims) + sum(n for r, n in pod.requests.items() if is_extended(r))
    return devices, pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)


def _device_needs(pod: Pod, cluster: Cluster) -> Iterator[object]:
    """Claims that were just made from one template are interchangeable."""
    for entry in pod.resource_claims:
        claim = cluster.objects(ResourceClaim).get(f"{pod.namespace}/{entry.claim}")
        is_new = claim and claim.controller_uid == pod.uid and not claim.allocation
        yield claim.spec if claim and is_new and not claim.terminating else entry


def _role_labels(pods: list[Pod]) -> set[str]:
    values: defaultdict[str, set[str]] = defaultdict(set)
    for pod in pods:
        for key, value in pod.labels.items():
            values[key].add(value)
    kept = {key for key, found in values.items() if len(found) <= min(_ROLES_MAX, len(pods) - 1)}
    for rules, spread in {(pod.pod_affinity or PodAffinity(), pod.spread) for pod in pods}:
        selectors = [term.selector for term in (*rules.near, *rules.away_from)]
        selectors += [constraint.selector for constraint in spread]
        kept.update(rule.key for selector in selectors for rule in selector or ())
    return kept
