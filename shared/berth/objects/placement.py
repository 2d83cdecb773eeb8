"""Rules that place a pod relative to other pods: affinity and topology spread."""

from collections.abc import Mapping

from berth.model.pod import PodAffinity, PodTerm, Spread
from berth.model.selectors import selector_of
from berth.objects import pod_wire as wire
from berth.objects.selectors import read_selector


def read_pod_affinity(affinity: wire.Affinity, namespace: str) -> PodAffinity | None:
    def required(rules: wire.PodAffinity, name: str) -> tuple[PodTerm, ...]:
        field = f"spec.affinity.{name}.requiredDuringSchedulingIgnoredDuringExecution"
        return tuple(
            _read_term(term, namespace, 0, f"{field}[{index}]")
            for index, term in enumerate(rules.required)
        )

    def preferred(rules: wire.PodAffinity, name: str, sign: int) -> tuple[PodTerm, ...]:
        field = f"spec.affinity.{name}.preferredDuringSchedulingIgnoredDuringExecution"
        return tuple(
            _read_term(
                item.pod_affinity_term,
                namespace,
                sign * item.weight,
                f"{field}[{index}].podAffinityTerm",
            )
            for index, item in enumerate(rules.preferred)
        )

    result = PodAffinity(
        near=required(affinity.pod_affinity, "podAffinity"),
        away_from=required(affinity.pod_anti_affinity, "podAntiAffinity"),
        preferred=preferred(affinity.pod_affinity, "podAffinity", 1)
        + preferred(affinity.pod_anti_affinity, "podAntiAffinity", -1),
    )
    return None if result == PodAffinity() else result


def _read_term(term: wire.PodAffinityTerm, namespace: str, weight: int, field: str) -> PodTerm:
    own_namespace = not term.namespaces and term.namespace_selector is None
    return PodTerm(
        topology_key=term.topology_key,
        selector=read_selector(term.label_selector, f"{field}.labelSelector"),
        namespaces=(namespace,) if own_namespace else tuple(sorted(set(term.namespaces))),
        namespace_selector=read_selector(term.namespace_selector, f"{field}.namespaceSelector"),
        weight=weight,
    )


def read_spread(constraint: wire.SpreadConstraint, labels: Mapping[str, str], field: str) -> Spread:
    selector = read_selector(constraint.label_selector, f"{field}.labelSelector")
    if selector is not None:
        own = selector_of({k: labels[k] for k in constraint.match_label_keys if k in labels})
        selector += tuple(requirement for requirement in own if requirement not in selector)
    return Spread(
        topology_key=constraint.topology_key,
        max_skew=constraint.max_skew,
        hard=constraint.when_unsatisfiable == "DoNotSchedule",
        selector=selector,
        min_domains=constraint.min_domains,
        honor_affinity=constraint.node_affinity_policy == "Honor",
        honor_taints=constraint.node_taints_policy == "Honor",
    )
