"""How large a pod may be for Berth to place it. The API server limits little but its size.

Each of these is multiplied by the size of the cluster in every decision for the pod.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.pod import Pod, PodAffinity, PodTerm
from berth.model.selectors import NodeAffinity, NodeTerm, Requirement
from berth.model.topology import shape_of

LABEL_KEY_MAX = 317
"""The longest key that a label can have. A name that a gang's annotation gives is cut there."""

_NO_RULES, _ANY_NODE = PodAffinity(), NodeAffinity()
_AFFINITY, _ANTI_AFFINITY = "spec.affinity.podAffinity", "spec.affinity.podAntiAffinity"
_OVER = "(over the limit of"
_SPREAD = "spec.topologySpreadConstraints"

Parts = Iterator[tuple[str, int]]
"""The fields that count towards one limit, each with its share."""


class Limit(NamedTuple):
    most: int
    noun: str
    parts: Callable[[Pod], Parts]

    def exceeded_by(self, pod: Pod) -> str | None:
        """Names the field with the largest share, but not its count, so like pods are grouped."""
        shares: dict[str, int] = {}
        for field, count in self.parts(pod):
            shares[field] = shares.get(field, 0) + count
        if sum(shares.values()) <= self.most:
            return None
        return f"{max(shares, key=shares.__getitem__)} {_OVER} {self.most} {self.noun})"


def _pod_terms(pod: Pod) -> Iterator[tuple[str, PodTerm]]:
    rules = pod.pod_affinity or _NO_RULES
    yield from ((_AFFINITY, term) for term in rules.near)
    yield from ((_ANTI_AFFINITY, term) for term in rules.away_from)
    yield from ((_ANTI_AFFINITY if t.weight < 0 else _AFFINITY, t) for t in rules.preferred)


def _pod_requirements(pod: Pod) -> Iterator[tuple[str, Requirement]]:
    for field, term in _pod_terms(pod):
        yield from ((field, r) for r in (*(term.selector or ()), *(term.namespace_selector or ())))
    for constraint in pod.spread:
        yield from ((_SPREAD, requirement) for requirement in constraint.selector or ())


def _pod_values(pod: Pod) -> Parts:
    yield from ((field, len(term.namespaces)) for field, term in _pod_terms(pod))
    yield from ((field, len(requirement.values)) for field, requirement in _pod_requirements(pod))


def _node_terms(pod: Pod) -> Iterator[tuple[str, NodeTerm]]:
    affinity = pod.node_affinity or _ANY_NODE
    if pod.node_selector:
        yield "spec.nodeSelector", NodeTerm(pod.node_selector)
    for term in (*(affinity.required or ()), *(each.term for each in affinity.preferred)):
        yield "spec.affinity.nodeAffinity", term


def _node_requirements(pod: Pod) -> Parts:
    return ((field, len(term.labels) + len(term.names) or 1) for field, term in _node_terms(pod))


def _node_values(pod: Pod) -> Parts:
    for field, term in _node_terms(pod):
        yield field, sum(len(requirement.values) for requirement in (*term.labels, *term.names))


def _only(field: str, count: Callable[[Pod], int]) -> Callable[[Pod], Parts]:
    return lambda pod: iter([(field, count(pod))])


def _aligned_count(pod: Pod) -> int:
    return len(shape_of(pod)) if pod.containers else 0


def _volume_count(pod: Pod) -> int:
    """A Ceph disk has a name for each of its monitors."""
    return len(pod.claims) + sum(len(disk.names) or 1 for disk in pod.disks)


def _longest_claim_name(pod: Pod) -> int:
    """Limited because a decision quotes it. No real PVC has a longer name than the limit."""
    return max((len(use.name) for use in pod.claims), default=0)


def _longest_resource_claim_name(pod: Pod) -> int:
    return max((len(each.template or each.claim or "") for each in pod.resource_claims), default=0)


LIMITS = (
    Limit(64, "terms", lambda pod: ((field, 1) for field, _ in _pod_terms(pod))),
    Limit(32, "constraints", _only(_SPREAD, lambda pod: len(pod.spread))),
    Limit(256, "selector requirements", lambda p: ((f, 1) for f, _ in _pod_requirements(p))),
    Limit(10_000, "selector values and namespaces", _pod_values),
    Limit(1000, "node requirements", _node_requirements),
    Limit(10_000, "node values", _node_values),
    Limit(500, "tolerations", _only("spec.tolerations", lambda pod: len(pod.tolerations))),
    Limit(256, "containers", _only("spec.containers", lambda pod: len(pod.images))),
    # Each can double the ways in which the pod may fall on a node's NUMA zones.
    Limit(32, "aligned containers", _only("spec.containers", _aligned_count)),
    Limit(64, "resource names", _only("spec.containers.resources", lambda pod: len(pod.requests))),
    Limit(2000, "host ports", _only("spec.containers.ports", lambda pod: len(pod.host_ports))),
    Limit(256, "claims and disks", _only("spec.volumes", _volume_count)),
    Limit(253, "characters in a claimName", _only("spec.volumes", _longest_claim_name)),
    Limit(64, "ResourceClaims", _only("spec.resourceClaims", lambda pod: len(pod.resource_claims))),
    Limit(253, "characters in a name", _only("spec.resourceClaims", _longest_resource_claim_name)),
    Limit(1000, "labels", _only("metadata.labels", lambda pod: len(pod.labels))),
    Limit(100, "gates", _only("spec.schedulingGates", lambda pod: len(pod.gates))),
)
_LOWEST_LIMIT = min(limit.most for limit in LIMITS)


def within_limits(pod: Pod) -> Pod:
    """The pod as it is, or with each field that is too large added to `unsupported`."""
    if _is_small(pod):
        return pod
    past = [field for limit in LIMITS if (field := limit.exceeded_by(pod))]
    fields = tuple(dict.fromkeys((*pod.unsupported, *past)))
    return pod if fields == pod.unsupported else replace(pod, unsupported=fields)


def is_past_a_limit(pod: Pod) -> bool:
    """Only for a pod that `within_limits` returned."""
    return any(_OVER in field for field in pod.unsupported)


def _is_small(pod: Pod) -> bool:
    """A quick test, since every version of every pod is read and most are far from any limit."""
    if pod.pod_affinity or pod.node_affinity or pod.spread or pod.claims or pod.disks:
        return False
    if pod.resource_claims:
        return False
    lists = (pod.node_selector, pod.tolerations, pod.images, pod.host_ports, pod.gates)
    return sum(map(len, (*lists, pod.requests, pod.labels))) <= _LOWEST_LIMIT


def filter_weight(pod: Pod, *, with_numa: bool = True) -> int:
    """About how many runs of the filters for a plain pod cost as much as one for this pod.

    A search that is bounded in runs divides by it. Stored decisions rest on the result, so the
    formula can change only behind a feature.
    """
    rules = pod.pod_affinity or _NO_RULES
    hundredths = (
        25 * (len(rules.near) + len(rules.away_from))
        + 100 * sum(constraint.hard for constraint in pod.spread)
        + 20 * (len(pod.requests) + _volume_count(pod))
        + 2 * _aligned_count(pod) ** 3 * with_numa
        + sum(1 for _ in _pod_requirements(pod))
        + len(pod.host_ports)
        + (len(pod.node_selector) + len(pod.tolerations) + len(pod.labels)) // 4
    )
    return max(1, hundredths // 100)
