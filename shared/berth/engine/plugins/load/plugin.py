from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from berth.engine.plugin import Objection, Plugin, Rejection, first_that_applies
from berth.engine.plugins.load.args import LoadAwareArgs
from berth.engine.plugins.load.columns import (
    KIND,
    UNLIMITED,
    LoadColumns,
    LoadIndex,
    NodeLoad,
    NodeUsage,
    ReportTimes,
    percent,
    report_at,
)
from berth.engine.plugins.load.estimates import estimate, is_prod
from berth.engine.state.arrays import Mask, Numbers, any_of, at_least_zero, divide_whole
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.reasons import Cause, Reason
from berth.words import age, amount, counted

ALL_EXPIRED = "Every usage report has expired, so Berth went by requests alone."


class LoadAwareScheduling(Plugin):
    """Keeps pods off nodes that are busy, or soon will be, and prefers the idlest."""

    args_type = LoadAwareArgs
    wakes_on = Change.USAGE | Change.POD_REMOVED | Change.NODE_ALLOCATABLE
    args: LoadAwareArgs

    def __init__(self, args: LoadAwareArgs) -> None:
        super().__init__(args)
        self.steers = args.steer_only
        self._key = msgspec.json.encode(args, order="sorted")
        self._resources = args.resources
        self._lifetime = args.node_metric_expiration_seconds
        self._estimated: Pod | None = None
        self._estimate: dict[str, int] = {}

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        if not self.applies_to(pod, cluster):
            return ()
        columns = self.columns(pod, cluster)
        return self._judge(pod, cluster, columns, columns.room)

    def filter_past_preemption(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection] | None:
        """An eviction takes away an estimate, but nothing that was measured."""
        if not self.applies_to(pod, cluster):
            return ()
        columns = self.columns(pod, cluster)
        return self._judge(pod, cluster, columns, columns.room_when_empty)

    def affected_by(self, pod: Pod, cluster: Cluster, others: list[Pod]) -> Iterable[Pod]:
        return others if self.applies_to(pod, cluster) else ()

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | None:
        if not self.has_fresh_report(cluster):
            return None
        columns, dominant = self.columns(pod, cluster), self.args.dominant_resource_weight
        terms: list[tuple[Numbers, int]] = []
        for index, own in enumerate(self.estimate(pod).values()):
            weight = self.args.resource_weights.get(self._resources[index], 0)
            if weight or dominant:
                free = at_least_zero(columns.free_times_100[index] - float(own * 100))
                terms.append((divide_whole(free, columns.divisor[index]), weight))
        if dominant:
            terms.append((np.minimum.reduce([scores for scores, _ in terms]), dominant))
        total = _weighted_mean(terms)
        if (expired := self.expired(cluster)) is not None:
            np.putmask(total, expired, 0.0)
        return total

    def note(self, cluster: Cluster) -> str | None:
        if not cluster.table.reports[KIND] or self.has_fresh_report(cluster):
            return None
        return ALL_EXPIRED if cluster.table.index(ReportTimes).any_report else None

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        for each in given:
            if each.code is Reason.USAGE_EXPIRED:
                detail = partial(self._expiry, cluster)
                yield Objection(Cause.USAGE_EXPIRED, (), each.reason, each.nodes, detail)
            else:
                yield self._explain_threshold(pod, cluster, each)

    def describe_node(self, pod: Pod, cluster: Cluster, row: int) -> Iterable[str]:
        report = report_at(cluster.table, row)
        if report is None:
            if self.has_fresh_report(cluster):
                yield "it has no usage report, so it passes and scores 0"
        elif (expired := self.expired(cluster)) is not None and expired[row]:
            yield self._expiry(cluster, row)
        elif report.usage is None:
            yield "its usage report has no figures, so it passes and scores 0"
        else:
            yield from (self._usage(pod, cluster, name, row) for name in self.args.resources)

    def applies_to(self, pod: Pod, cluster: Cluster) -> bool:
        """Whether the filter applies to the pod."""
        is_daemon = pod.controller is not None and pod.controller.kind == "DaemonSet"
        return not is_daemon and self.has_fresh_report(cluster)

    def estimate(self, pod: Pod) -> dict[str, int]:
        """The pod's expected usage by resource. It is cached, so the caller must not alter it."""
        if pod is not self._estimated:
            amounts = estimate(pod, self.args, self._resources)
            self._estimated, self._estimate = pod, dict(zip(self._resources, amounts, strict=True))
        return self._estimate

    def columns(self, pod: Pod, cluster: Cluster) -> LoadColumns:
        return cluster.table.index(LoadIndex).columns(self._key, self.args, prod=is_prod(pod))

    def replicas_admitted(self, pod: Pod, cluster: Cluster) -> dict[str, NDArray[np.int64]]:
        """By resource: how many such pods the filter would let on each node that it passes now."""
        if not self.applies_to(pod, cluster):
            return {}
        rooms, expired = self.columns(pod, cluster).room, self.expired(cluster)
        if expired is not None and self.args.filter_expired_node_metrics:
            rooms = [np.where(expired, UNLIMITED, room) for room in rooms]
        return {
            name: np.maximum(room, 0) // min(own, UNLIMITED)
            for (name, own), room in zip(self.estimate(pod).items(), rooms, strict=True)
            if own
        }

    def has_fresh_report(self, cluster: Cluster) -> bool:
        """If none is fresh, the collector has failed and not the nodes."""
        if not cluster.table.reports[KIND]:
            return False
        return cluster.table.index(ReportTimes).any_fresh(cluster.now, self._lifetime)

    def expired(self, cluster: Cluster) -> Mask | None:
        return cluster.table.index(ReportTimes).expired(cluster.now, self._lifetime)

    def _judge(
        self, pod: Pod, cluster: Cluster, columns: LoadColumns, rooms: list[NDArray[np.int64]]
    ) -> Iterable[Rejection]:
        found = list(self._over_threshold(pod, columns, rooms))
        expired = self.expired(cluster) if self.args.filter_expired_node_metrics else None
        if expired is None:
            return first_that_applies(*found)
        if self.args.enable_schedule_when_node_metrics_expired:
            return first_that_applies(*(r._replace(nodes=r.nodes & ~expired) for r in found))
        stale = Rejection(Reason.USAGE_EXPIRED, expired & columns.limited)
        return first_that_applies(stale, *found)

    def _over_threshold(
        self, pod: Pod, columns: LoadColumns, rooms: list[NDArray[np.int64]]
    ) -> Iterator[Rejection]:
        for (name, own), room in zip(self.estimate(pod).items(), rooms, strict=True):
            over = room < min(own, UNLIMITED)
            if not any_of(over):
                continue
            if any_of(columns.aggregated):
                aggregated = over & columns.aggregated
                yield Rejection(Reason.AGGREGATED_USAGE_OVER_THRESHOLD, aggregated, True, (name,))
            yield Rejection(Reason.USAGE_OVER_THRESHOLD, over, True, (name,))

    def _expiry(self, cluster: Cluster, row: int) -> str:
        report = report_at(cluster.table, row)
        if report is None or report.time is None:
            return "its usage report has no time, so it counts as expired"
        lifetime = self.args.node_metric_expiration_seconds
        return f"its usage report is {age(report.time, cluster.now)} old, and lasts {lifetime} s"

    def _usage(self, pod: Pod, cluster: Cluster, name: str, row: int) -> str:
        """One resource's usage with the pod added, on a node whose report has figures."""
        load, index = self._load_at(pod, cluster, row), self.args.resources.index(name)
        own, whole, most = self.estimate(pod)[name], load.allocatable[index], load.ceilings[index]
        total = load.for_filter.load[index] + own
        share = (
            f"{percent(total, whole)}% of {amount(name, whole)}" if whole else amount(name, total)
        )
        if most is None or not self.applies_to(pod, cluster):
            limit = "with no threshold for this pod"
        else:
            side = "over" if total > most else "within"
            limit = f"{side} the threshold of {load.thresholds[name]}%"
        parts = ", ".join(_parts(cluster, load.for_filter, row, index, name))
        return f"{name} usage would be {share}, {limit}: {parts}, {amount(name, own)} for this pod"

    def _load_at(self, pod: Pod, cluster: Cluster, row: int) -> NodeLoad:
        load = self.columns(pod, cluster).rows[row]
        assert load is not None
        return load

    def _explain_threshold(self, pod: Pod, cluster: Cluster, rejection: Rejection) -> Objection:
        columns, [name] = self.columns(pod, cluster), rejection.figures
        index, own = columns.resources.index(name), self.estimate(pod)[name]

        def blocking_pods(row: int) -> list[Pod]:
            load = self._load_at(pod, cluster, row)
            excess = load.for_filter.load[index] + own - (load.ceilings[index] or 0)
            shares = ((p, load.for_filter.share(p)) for p in cluster.table.pods_on[row].values())
            return [other for other, share in shares if share and share[index] >= excess]

        code, detail = Cause.USAGE_OVER_THRESHOLD, partial(self._usage, pod, cluster, name)
        distance = (1 - np.clip(columns.room[index] / max(float(own), 1), 0, 1)) / 2
        return Objection(
            code, (name,), rejection.reason, rejection.nodes, detail, blocking_pods, distance
        )


def _weighted_mean(terms: list[tuple[Numbers, int]]) -> Numbers:
    """Overwrites the arrays, to save allocations."""
    total = terms[0][0]
    for scores, weight in terms:
        if weight != 1:
            scores *= float(weight)
        if scores is not total:
            total += scores
    return divide_whole(total, float(sum(weight for _, weight in terms)))


def _parts(cluster: Cluster, usage: NodeUsage, row: int, index: int, name: str) -> Iterator[str]:
    view, time = usage.view, usage.report.time
    when = f"{age(time, cluster.now)} ago" if time else "at an unknown time"
    base, added = usage.base[index], usage.load[index] - usage.base[index]
    shares = (usage.share(pod) for pod in cluster.table.pods_on[row].values())
    adding = sum(bool(share and share[index]) for share in shares)
    if view.prod:
        yield f"{amount(name, added)} for {counted(adding, 'prod pod')}, reported {when}"
        if base:
            yield f"{amount(name, base)} for the system"
        return
    if not usage.has_data:
        yield f"no {view.statistic} over {view.seconds} s was reported {when}"
    else:
        aggregated = any(each.statistic == view.statistic for each in usage.report.aggregates)
        yield f"{amount(name, base)}{f' ({view.statistic})' * aggregated} measured {when}"
    if adding:
        yield f"{amount(name, added)} estimated for {counted(adding, 'pod')} not yet measured"
