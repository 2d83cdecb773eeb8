import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from operator import iadd
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from berth.engine.plugin import Args, Objection, Plugin, Rejection, first_that_applies, node_at
from berth.engine.state.arrays import MAX_SCORE, Mask, Numbers, any_of, divide_whole, extremes
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster, ObjectIndex
from berth.engine.state.groupings import by_label
from berth.engine.state.node_matching import repelled_by_taints, selected_by
from berth.engine.state.pod_matching import BySelector, Placed, PodCounts, selected
from berth.engine.state.table import NodeTable
from berth.model.base import ClusterObject
from berth.model.kinds import PodSet, ReplicaSet, ReplicationController, Service, StatefulSet
from berth.model.pod import Pod, Spread
from berth.model.reasons import Cause, Reason, sentence
from berth.model.selectors import Selector, selects
from berth.words import counted, selector_text

HOSTNAME = "kubernetes.io/hostname"
_SYSTEM_DEFAULTS = (Spread(HOSTNAME, 3, False), Spread("topology.kubernetes.io/zone", 5, False))
_CONTROLLERS: dict[tuple[str, str], type[PodSet]] = {
    ("v1", "ReplicationController"): ReplicationController,
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
}


class DefaultConstraint(Args, frozen=True):
    max_skew: Annotated[int, Meta(ge=1)]
    topology_key: Annotated[str, Meta(min_length=1)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: int = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"

    def read(self) -> Spread:
        return Spread(
            self.topology_key,
            self.max_skew,
            hard=self.when_unsatisfiable == "DoNotSchedule",
            min_domains=self.min_domains,
            honor_affinity=self.node_affinity_policy == "Honor",
            honor_taints=self.node_taints_policy == "Honor",
        )


class PodTopologySpreadArgs(Args, frozen=True):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[DefaultConstraint, ...] = ()

    def __post_init__(self) -> None:
        if self.defaulting_type == "System" and self.default_constraints:
            raise ValueError("defaultConstraints needs defaultingType: List")


class PodTopologySpread(Plugin):
    """Evens out matching pods over the values of a node label."""

    default_weight = 2
    args_type = PodTopologySpreadArgs
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_REMOVED
        | Change.POD_LABELS
        | Change.NODE_LABELS
        | Change.NODE_TAINTS
        | Change.NODE_REMOVED
    )

    def __init__(self, args: PodTopologySpreadArgs) -> None:
        self._system_defaults = args.defaulting_type == "System"
        listed = tuple(constraint.read() for constraint in args.default_constraints)
        defaults = _SYSTEM_DEFAULTS if self._system_defaults else listed
        self._defaults = {hard: [c for c in defaults if c.hard == hard] for hard in (False, True)}

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        constraints = self._constraints(pod, cluster, hard=True)
        return first_that_applies(*_violations(pod, constraints, cluster.table))

    def filter_past_preemption(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        constraints = self._constraints(pod, cluster, hard=True)
        return first_that_applies(*_violations(pod, constraints, cluster.table, evicting=True))

    def looks_beyond_node(self, pod: Pod, cluster: Cluster) -> bool:
        return bool(self._constraints(pod, cluster, hard=True))

    def affected_by(self, pod: Pod, cluster: Cluster, others: list[Pod]) -> Iterable[Pod]:
        for constraint in self._constraints(pod, cluster, hard=True):
            yield from (p for p, _ in selected(constraint.selector, [(p, 0) for p in others]))

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        table = cluster.table
        constraints = self._constraints(pod, cluster, hard=False)
        if not constraints:
            return None
        # The system's defaults also serve clusters whose nodes have no zone.
        lenient = self._system_defaults and not pod.spread
        keyed = table.present if lenient else _with_every_key(constraints, table)
        compared = feasible & keyed
        if not any_of(compared):
            return 0
        crowding = reduce(iadd, [_crowding(pod, c, table, keyed, compared) for c in constraints])
        crowding += 0.5
        lowest, most = extremes(np.floor(crowding, out=crowding), compared)
        if not most:
            return np.where(keyed, float(MAX_SCORE), 0.0)
        scores = np.subtract(most + lowest, crowding, out=crowding)
        scores *= float(MAX_SCORE) if lenient else keyed * float(MAX_SCORE)
        return divide_whole(scores, most)

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        hard = [constraint for constraint in pod.spread if constraint.hard]
        for key in dict.fromkeys(constraint.topology_key for constraint in hard):
            yield _unlabelled(cluster.table, key)
        keyed = _with_every_key(hard, cluster.table)
        for constraint in hard:
            yield _skewed(pod, cluster, constraint, keyed)

    def _constraints(self, pod: Pod, cluster: Cluster, *, hard: bool) -> list[Spread]:
        if pod.spread:
            return [constraint for constraint in pod.spread if constraint.hard == hard]
        defaults = self._defaults[hard]
        selector = defaults and _default_selector(pod, cluster)
        return [replace(c, selector=selector) for c in defaults] if selector else []


def _violations(
    pod: Pod, constraints: list[Spread], table: NodeTable, *, evicting: bool = False
) -> Iterator[Rejection]:
    for constraint in constraints:
        domains = by_label(table, constraint.topology_key)
        counted, counted_domains = _counted_nodes_and_domains(pod, constraint, constraints, table)
        counts = domains.totals(siblings_by_row(pod, constraint, table), counted)
        enough_domains = np.count_nonzero(counted_domains) >= constraint.min_domains
        fewest = extremes(counts, counted_domains)[0] if enough_domains else 0
        most = fewest + constraint.max_skew - selects(constraint.selector, pod.labels)
        if evicting:
            # If that leaves the domain below `fewest`, the node passes by either count.
            evicted = siblings_by_row(pod, constraint, table, below=pod.priority) * counted
            too_skewed = counts.take(domains.codes) - evicted > most
        else:
            too_skewed = (counts > most).take(domains.codes)
        if not domains.is_complete:
            yield Rejection(Reason.SPREAD_LABEL_MISSING, ~domains.has_value)
        yield Rejection(Reason.SPREAD, too_skewed, preemption_helps=True)


def _counted_nodes_and_domains(
    pod: Pod, constraint: Spread, constraints: list[Spread], table: NodeTable
) -> tuple[Mask, Mask]:
    """By row, whether the node's pods count; and by domain code, whether it has such a node."""
    domains = by_label(table, constraint.topology_key)

    def build() -> tuple[Mask, Mask]:
        counted = _counted_nodes(pod, constraint, table, _with_every_key(constraints, table))
        return counted, domains.totals(counted.astype(np.float64)) > 0

    shape = (
        domains,  # Its codes change if it is built anew.
        tuple(other.topology_key for other in constraints),
        constraint.honor_affinity and (pod.node_selector, pod.node_affinity),
        constraint.honor_taints and pod.tolerations,
    )
    return table.cached(shape, build)


def _crowding(
    pod: Pod, constraint: Spread, table: NodeTable, keyed: Mask, compared: Mask
) -> Numbers:
    domains = by_label(table, constraint.topology_key)
    pods = siblings_by_row(pod, constraint, table)
    if constraint.topology_key == HOSTNAME:
        crowding = _weighed(pods, int(np.count_nonzero(compared)), constraint)
        return crowding if domains.is_complete else crowding * domains.has_value
    counts = domains.totals(pods, _counted_nodes(pod, constraint, table, keyed))
    by_domain = _weighed(counts, domains.count_among(compared), constraint)
    by_domain[0] = 0
    return by_domain.take(domains.codes)


def _weighed(counts: Numbers, domain_count: int, constraint: Spread) -> Numbers:
    weighed = counts * math.log(domain_count + 2)
    weighed += float(constraint.max_skew - 1)
    return weighed


def _with_every_key(constraints: list[Spread], table: NodeTable) -> Mask:
    keyed = table.present
    for constraint in constraints:
        keyed = keyed & by_label(table, constraint.topology_key).has_value
    return keyed


def _counted_nodes(pod: Pod, constraint: Spread, table: NodeTable, keyed: Mask) -> Mask:
    selective = constraint.honor_affinity and (pod.node_selector or pod.node_affinity)
    counted = keyed & selected_by(table, pod) if selective else keyed
    return counted & ~repelled_by_taints(table, pod) if constraint.honor_taints else counted


def siblings_by_row(
    pod: Pod, constraint: Spread, table: NodeTable, below: float = math.inf
) -> Numbers:
    namespace, selector = pod.namespace, constraint.selector
    if not selector:
        return np.zeros(table.size)

    def matching(pods: Placed) -> Placed:
        alive = [
            each for each in pods if each[0].namespace == namespace and not each[0].terminating
        ]
        return [each for each in selected(selector, alive) if each[0].priority < below]

    key = ("spread", namespace, selector, below)
    return table.index(PodCounts).by_row(pod, key, (namespace,), selector, matching)


def _default_selector(pod: Pod, cluster: Cluster) -> Selector:
    """For the default constraints: the selectors of the pod's Services and controller, joined."""
    controller = _controller_of(pod, cluster)
    if not (controller or (pod.labels and cluster.objects(Service))):
        return ()
    owner = controller and (controller.kind, controller.selector)
    shape = (pod.namespace, owner, *pod.labels.items())
    return cluster.cached(Service, shape, lambda: _joint_selector(pod, controller, cluster))


def _joint_selector(pod: Pod, controller: PodSet | None, cluster: Cluster) -> Selector:
    services = cluster.index(_Services).selecting(pod)
    requirements = {requirement for service in services for requirement in service.selector}
    if isinstance(controller, ReplicationController):
        # Its selector is a map like a Service's, and kube-scheduler lays it over theirs.
        keys = {rule.key for rule in controller.selector}
        requirements = {rule for rule in requirements if rule.key not in keys}
    requirements.update(controller.selector if controller else ())
    return tuple(sorted(requirements, key=lambda rule: (rule.key, rule.operator, rule.values)))


def _controller_of(pod: Pod, cluster: Cluster) -> PodSet | None:
    owner = pod.controller
    if owner and (kind := _CONTROLLERS.get((owner.api_version, owner.kind))):
        return cluster.objects(kind).get(f"{pod.namespace}/{owner.name}")
    return None


class _Services(ObjectIndex):
    kinds = frozenset([Service.__name__])

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._by_namespace: dict[str, BySelector[Service]] = {}

    def count_object(self, item: ClusterObject, sign: int) -> None:
        assert isinstance(item, Service)
        services = self._by_namespace.setdefault(item.namespace, BySelector())
        if sign > 0:
            services.add(item, item.selector)
        else:
            services.remove(item)
        if services.is_empty:
            del self._by_namespace[item.namespace]

    def selecting(self, pod: Pod) -> list[Service]:
        services = self._by_namespace.get(pod.namespace)
        candidates = services.candidates(pod.labels) if services else ()
        return [service for service in candidates if selects(service.selector, pod.labels)]


def _unlabelled(table: NodeTable, key: str) -> Objection:
    return Objection(
        Cause.SPREAD_LABEL_MISSING,
        (key,),
        sentence(Reason.SPREAD_LABEL_MISSING),
        ~by_label(table, key).has_value,
        lambda row: f"lacks the label {key}, by which the pod spreads",
    )


def _skewed(pod: Pod, cluster: Cluster, constraint: Spread, keyed: Mask) -> Objection:
    table, key = cluster.table, constraint.topology_key
    eligible = _counted_nodes(pod, constraint, table, keyed)

    def keep_siblings(pods: Placed) -> Placed:
        alive = [(p, row) for p, row in pods if p.namespace == pod.namespace and not p.terminating]
        return selected(constraint.selector or None, alive)

    siblings = siblings_by_row(pod, constraint, table)
    domains = by_label(table, key)
    counts = domains.group_totals(siblings * eligible)
    domain_count = len(np.unique(domains.codes[eligible]))
    enough = domain_count >= max(constraint.min_domains, 1)
    fewest = int(counts[eligible].min()) if enough else 0
    skew = counts + selects(constraint.selector, pod.labels) - fewest

    def detail(row: int) -> str:
        held = f"{counted(int(counts[row]), 'pod')} with {selector_text(constraint.selector)}"
        least = (
            f"the fewest is {fewest}" if enough else f"minDomains {constraint.min_domains} unmet"
        )
        figures = f"{held} {domain_text(cluster, key, row)}, {least}"
        return f"skew would be {int(skew[row])}, over maxSkew {constraint.max_skew}: {figures}"

    near = pods_in_domain(table, key, keep_siblings)
    excess = skew - constraint.max_skew
    return Objection(
        Cause.UNEVEN_SPREAD,
        (key,),
        sentence(Reason.SPREAD),
        (excess > 0) & domains.has_value,
        detail,
        lambda row: near(row) if excess[row] == 1 else [],
        1 - 1 / (np.maximum(excess, 0) + 1),
    )


def pods_in_domain(
    table: NodeTable, key: str, matching: Callable[[Placed], Placed]
) -> Callable[[int], list[Pod]]:
    """By row: the matching pods on the nodes that share its value of the label."""
    codes = by_label(table, key).codes

    @cache
    def in_domain(code: int) -> list[Pod]:
        rows = np.flatnonzero(codes == code).tolist()
        pods = [(pod, row) for row in rows for pod in table.pods_on[row].values()]
        return [pod for pod, _ in matching(pods)]

    return lambda row: in_domain(int(codes[row]))


def domain_text(cluster: Cluster, key: str, row: int) -> str:
    return "on this node" if key == HOSTNAME else f"in {key}={node_at(cluster, row).labels[key]}"
