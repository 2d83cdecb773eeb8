"""Every filter's objections to every node, where a decision records only the first filter's.

The nodes are grouped by cause, and ordered by how near they come to fitting the pod.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from berth.engine.extending import Extenders
from berth.engine.filtering import filter_with_preference
from berth.engine.nominees import nominated_ahead_of
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError, Objection, Plugin, Refusal, Rejection
from berth.engine.state.arrays import Mask, only_rows
from berth.engine.state.node_matching import named
from berth.engine.verdicts import Verdicts
from berth.explain.answer import Failure, Group, NodeVerdict
from berth.explain.context import PodContext, reasons_by_node, recorded_replies
from berth.model.extender import ExtenderCall
from berth.model.limits import is_past_a_limit
from berth.model.reasons import Cause, Reason, sentence
from berth.model.visibility import is_visible
from berth.words import listed, titles

_GROUPS_WITH_EXAMPLE = 20
_CAUSES_IN_SUMMARY = 3
_EXTENDER_CAUSES_MAX = 6


class FilterResults:
    """Details are worded only on request, so the engine must not change while this is in use."""

    def __init__(
        self,
        context: PodContext,
        drained: Collection[str] = (),
        leaving: str | None = None,
        *,
        steered: bool = True,
    ) -> None:
        """`leaving` is a node that the pod migrates from, which is left out.

        Without `steered`, the nodes that Berth would use only as a last resort always pass.
        """
        self.context = context
        verdicts, preferred = filter_with_preference(
            context.pod, context.pipeline, context.engine.cluster
        )
        self.coded_refusal = verdicts.coded_refusal
        self.refusal = verdicts.coded_refusal.reason if verdicts.coded_refusal else None
        self.objections = _objections(context, context.pipeline, verdicts, context.table.present)
        self.objections += _extender_objections(context, verdicts.feasible)
        if drained:
            self.objections = list(
                _with_drain(self.objections, named(context.table, tuple(drained)))
            )
        self._nodes = context.table.present & ~named(context.table, [leaving] if leaving else [])
        if leaving:
            self.objections = [o._replace(nodes=o.nodes & self._nodes) for o in self.objections]
        self.by_cause: dict[str, Mask] = {}
        """The nodes that fail for each cause, by its phrase."""
        self.feasible = self._nodes.copy()
        self._rule_out(self.objections)
        self.avoiding: list[Objection] = []
        """The objections to nodes that fit, but that Berth would use only as a last resort."""
        steering = context.pipeline.steering if steered else None
        if steering and preferred and (self.feasible & preferred.feasible).any():
            self.avoiding = _objections(context, steering, preferred, self.feasible)
            self.objections += self.avoiding
            self._rule_out(self.avoiding)

    def _rule_out(self, objections: list[Objection]) -> None:
        for each in objections:
            self.by_cause[each.cause] = self.by_cause.get(each.cause, False) | each.nodes
            self.feasible &= ~each.nodes

    @cached_property
    def nearest_rows(self) -> list[int]:
        """Every rejected node: the fewer and the smaller its faults, the earlier."""
        table = self.context.table
        distance = np.zeros(table.size) + sum(self.by_cause.values())
        for objection in self.objections:
            distance += objection.nodes * objection.distance
        distances, rows = distance.tolist(), np.flatnonzero(self._nodes & ~self.feasible).tolist()
        return sorted(rows, key=lambda row: (distances[row], table.names[row]))

    def against(self, row: int) -> list[Objection]:
        return [objection for objection in self.objections if objection.nodes[row]]

    def with_code(self, *codes: Cause | Reason) -> list[Objection]:
        """A `Reason` finds only what has no finer `Cause`, such as a refusal of the whole pod."""
        return [objection for objection in self.objections if objection.code in codes]

    def from_plugin(self, *names: str) -> list[Objection]:
        return [objection for objection in self.objections if objection.plugin in names]

    def failing_only(self, objections: Iterable[Objection]) -> Mask:
        """The nodes that fail for the causes of some of these objections, and for no other."""
        nodes = self._nodes & ~self.feasible
        for cause in self.by_cause.keys() - {each.cause for each in objections}:
            nodes &= ~self.by_cause[cause]
        return nodes

    def verdict(self, row: int) -> NodeVerdict:
        failures = (Failure(o.plugin, o.reason, o.detail(row)) for o in self.against(row))
        return NodeVerdict(self.context.table.names[row], tuple(failures))

    def groups(self) -> tuple[Group, ...]:
        if not self.by_cause:
            return ()
        signatures = np.packbits(np.array(list(self.by_cause.values())), axis=0).T.copy()
        members: dict[bytes, list[int]] = {}
        for row in self.nearest_rows:
            members.setdefault(signatures[row].tobytes(), []).append(row)
        names = self.context.table.names
        return tuple(
            Group(
                tuple(cause for cause, nodes in self.by_cause.items() if nodes[rows[0]]),
                len(rows),
                tuple(sorted(names[row] for row in rows)),
                self.verdict(rows[0]) if place < _GROUPS_WITH_EXAMPLE else None,
            )
            for place, rows in enumerate(sorted(members.values(), key=len, reverse=True))
        )

    def summary(self) -> str:
        """The few causes that between them rule out every rejected node, each counted once."""
        if self.refusal:
            return self.refusal
        table = self.context.table
        if not table.node_count:
            return "the cluster has no nodes"
        rejected = self._nodes & ~self.feasible
        inside = rejected & ~self.failing_only(self.with_code(Cause.OUTSIDE_GANG_DOMAIN))
        rejected = inside if inside.any() else rejected
        if pinned := self.with_code(Cause.PINNED_TO_OTHER_NODES):
            cause = pinned[0].cause
            return "; ".join(filter(None, [cause, self._cover(rejected & ~self.by_cause[cause])]))
        return self._cover(rejected)

    def _cover(self, left: Mask) -> str:
        parts: list[str] = []
        while (remaining := int(left.sum())) and len(parts) < _CAUSES_IN_SUMMARY:
            counts = {cause: int((nodes & left).sum()) for cause, nodes in self.by_cause.items()}
            cause = self._selector_cause(counts) or max(counts, key=counts.__getitem__)
            parts.append(f"{cause} {self._where(self.by_cause[cause] & left, remaining)}")
            left = left & ~self.by_cause[cause]
        return listed([*parts, f"other causes on {remaining:,}"] if remaining else parts, 4)

    def _selector_cause(self, counts: dict[str, int]) -> str | None:
        """Selectors come first, as other faults of a node that they exclude do not matter."""
        selecting = (each.cause for each in self.from_plugin("NodeAffinity"))
        return max((c for c in selecting if counts[c]), key=counts.__getitem__, default=None)

    def _where(self, nodes: Mask, remaining: int) -> str:
        count = int(nodes.sum())
        if count == 1:
            return f"on {self.context.table.names[int(nodes.argmax())]}"
        if count == remaining:
            whole = count == self.context.table.node_count
            return f"on all {count:,}" if whole else f"on the other {count:,}"
        return f"on {count:,} nodes"


def _with_drain(objections: list[Objection], drained: Mask) -> Iterator[Objection]:
    """A drained node's cordon is only simulated, so it is not reported as one."""
    for each in objections:
        if each.code is Cause.CORDONED:
            yield each._replace(code=Cause.BEING_DRAINED, nodes=each.nodes & drained)
            yield each._replace(nodes=each.nodes & ~drained)
        else:
            yield each


def _objections(
    context: PodContext, pipeline: Pipeline, verdicts: Verdicts, among: Mask
) -> list[Objection]:
    """Runs each filter by itself, then adds any other rejections that are in `verdicts`."""
    refusal, found = verdicts.coded_refusal, []
    if refusal:
        found.append(_plain(refusal.on(context.table.present))._replace(plugin="PreFilter"))
    if not (context.pod.unreadable or is_past_a_limit(context.pod)):
        for plugin in pipeline.filters:
            found += _of_plugin(context, plugin, refusal)
    for rejection in verdicts.rejections:
        found += _not_from_filters(context, rejection, found)
    rejected = among & ~verdicts.feasible
    narrowed = (each._replace(nodes=each.nodes & rejected) for each in found)
    return [objection for objection in _within_gang_domain([*narrowed]) if objection.nodes.any()]


def _within_gang_domain(objections: list[Objection]) -> list[Objection]:
    """What else is wrong with a node outside the gang's domain does not matter."""
    outside = [each for each in objections if each.code is Cause.OUTSIDE_GANG_DOMAIN]
    if not outside:
        return objections
    inside = ~np.logical_or.reduce([each.nodes for each in outside])
    others = (each for each in objections if each.code is not Cause.OUTSIDE_GANG_DOMAIN)
    return [*outside, *(each._replace(nodes=each.nodes & inside) for each in others)]


def _of_plugin(context: PodContext, plugin: Plugin, refusal: Refusal | None) -> list[Objection]:
    pod, cluster, present = context.pod, context.engine.cluster, context.table.present
    try:
        if refusal and isinstance(plugin.prefilter(pod, cluster), Refusal):
            return []
        given = (each._replace(nodes=each.nodes & present) for each in plugin.filter(pod, cluster))
        rejections = [r for r in given if r.nodes.any() and not (refusal and _repeats(r, refusal))]
    except Exception as error:
        # The engine never runs a filter on a pod that it refused, so a plugin need not cope.
        if refusal:
            return []
        raise AttemptError.of(plugin, "Filter", error) from error
    if not rejections:
        return []
    rejected = np.logical_or.reduce([rejection.nodes for rejection in rejections])
    described = plugin.explain(pod, cluster, rejections)
    found = [each._replace(nodes=each.nodes & rejected) for each in described]
    found += [_plain(_unexplained(rejection, found)) for rejection in rejections]
    return [objection._replace(plugin=type(plugin).__name__) for objection in found]


def _repeats(rejection: Rejection, refusal: Refusal) -> bool:
    """Whether a filter only found the fault for which the pod was refused."""
    if rejection.code is Reason.CLAIM_LOOKUP_FAILED:
        return refusal == Refusal(Reason.CLAIM_NOT_FOUND, rejection.figures[:1])
    return refusal == Refusal(rejection.code, rejection.figures)


def _unexplained(rejection: Rejection, objections: list[Objection]) -> Rejection:
    """The rejection, without the nodes that these objections already account for."""
    nodes = rejection.nodes.copy()
    for objection in objections:
        if objection.reason == rejection.reason:
            nodes &= ~objection.nodes
    return rejection._replace(nodes=nodes)


def _plain(rejection: Rejection) -> Objection:
    """For a rejection with no finer cause: its own sentence serves as the detail."""
    code, nodes, _, figures = rejection
    plain: Objection = Objection(code, figures, rejection.reason, nodes, lambda row: plain.cause)
    return plain


def _not_from_filters(
    context: PodContext, rejection: Rejection, found: list[Objection]
) -> list[Objection]:
    """A closed node, room held for a nominated pod, or a plugin's PreFilter."""
    reason, nodes = rejection.reason, _unexplained(rejection, found).nodes
    if not nodes.any():
        return []
    if rejection.code is Reason.NODE_UNREADABLE:
        fault = partial(_unreadable, context)
        return [Objection(Cause.NODE_UNREADABLE, (), reason, nodes, fault, plugin="Berth")]
    if rejection.code is Reason.NODE_NOT_NAMED:
        # The PreFilter is a shortcut to what that plugin's filter finds too.
        for objection in found:
            nodes = nodes & ~objection.nodes if objection.plugin == "NodeAffinity" else nodes
    nominees = nominated_ahead_of(context.pod, context.engine.cluster, nodes)
    held = nodes & only_rows(context.table.size, list(nominees))

    def detail(row: int) -> str:
        named = all(is_visible(pod.namespace) for pod in nominees[row])
        return f"room is held for {'the nominated pod ' * named}{titles(nominees[row])} ({reason})"

    return [
        Objection(Cause.HELD_FOR_NOMINEE, (), reason, held, detail, plugin="Nomination"),
        _plain(rejection._replace(nodes=nodes & ~held))._replace(plugin="PreFilter"),
    ]


def _unreadable(context: PodContext, row: int) -> str:
    if fault := context.node(row).unreadable:
        return f"Berth cannot read the node: {fault}"
    pods = [pod for pod in context.table.pods_on[row].values() if pod.unreadable]
    # The fault may quote a part of the pod.
    fault = f": {pods[0].unreadable}" * is_visible(pods[0].namespace)
    return f"Berth cannot read {titles(pods)} on it{fault}"


def _extender_objections(context: PodContext, passing: Mask) -> Iterator[Objection]:
    """From the recorded replies. Each extender sees only the nodes that all before it passed."""
    config = context.engine.ledger.config
    if context.recorded is None or config is None:
        return
    ask, table = recorded_replies(context.recorded), context.table
    for extender in Extenders(config.extenders, context.pod, table).interested:
        if not (extender.filter_verb and passing.any()):
            continue
        offered = tuple(table.names[row] for row in np.flatnonzero(passing).tolist())
        reply = ask(ExtenderCall(extender, "filter", offered))
        if reply.error is None:
            dropped = passing & ~named(table, reply.passed)
            yield from _refused(context, extender.url_prefix, dropped, reasons_by_node(reply))
            passing = passing & ~dropped


def _refused(
    context: PodContext, name: str, dropped: Mask, reasons: dict[str, str]
) -> Iterator[Objection]:
    names, unexplained = context.table.names, sentence(Reason.LEFT_OUT_BY_EXTENDER, name)

    def detail(row: int) -> str:
        return f"extender {name} says: {reasons.get(names[row]) or 'no, without a reason'}"

    by_reason: dict[str, list[int]] = {}
    for row in np.flatnonzero(dropped).tolist():
        by_reason.setdefault(reasons.get(names[row], ""), []).append(row)
    if len(by_reason) > _EXTENDER_CAUSES_MAX:
        by_reason = {"": np.flatnonzero(dropped).tolist()}
    for reason, rows in sorted(by_reason.items()):
        figures, nodes = (reason or name,), only_rows(context.table.size, rows)
        yield Objection(Cause.EXTENDER, figures, reason or unexplained, nodes, detail, plugin=name)
