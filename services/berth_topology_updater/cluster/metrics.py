"""The cluster role's metrics. They are read when scraped."""

import time
from collections.abc import Callable, Iterable

from opentelemetry.metrics import CallbackOptions, Observation

from berth.runtime.telemetry import gauge, meter
from berth_topology_updater.cluster.labeller import Labeller
from berth_topology_updater.cluster.reports import ReportAges


class Metrics:
    def __init__(self, labeller: Labeller) -> None:
        self.ages: ReportAges | None = None
        """None unless this replica leads. The others export no gauges."""
        self._labeller = labeller
        meter.create_observable_counter(
            "berth_tsc_nodes", [self._results], description="Nodes in label passes, by result."
        )
        meter.create_observable_counter(
            "berth_tsc_passes",
            [lambda _: [Observation(labeller.passes)]],
            description="Passes over the TSC labels.",
        )
        self._gauge(
            "berth_tsc_nodes_differing",
            "Nodes whose labels are not what Berth would write.",
            lambda _: len(labeller.differing),
        )
        self._gauge(
            "berth_tsc_faults",
            "Malformed frequencies, on nodes or in the override.",
            lambda _: len(labeller.faults),
        )
        self._gauge(
            "berth_tsc_writing",
            "1 if Berth writes the labels, 0 if it observes them.",
            lambda _: int(bool(labeller.writing)),
        )
        self._gauge(
            "berth_topology_reports",
            "NodeResourceTopology objects.",
            lambda ages: len(ages.changed_at),
        )
        self._gauge(
            "berth_topology_report_oldest_age_seconds",
            "The longest time since a report was seen to change.",
            lambda ages: _age(min, ages),
        )
        self._gauge(
            "berth_topology_report_newest_age_seconds",
            "The time since any report was seen to change.",
            lambda ages: _age(max, ages),
        )

    def _gauge(self, name: str, description: str, read: Callable[[ReportAges], float]) -> None:
        gauge(name, description, lambda: read(self.ages) if self.ages else None)

    def _results(self, _: CallbackOptions) -> Iterable[Observation]:
        for result, count in list(self._labeller.results.items()):
            yield Observation(count, {"result": result})


def _age(choose: Callable[[list[float]], float], ages: ReportAges) -> float:
    now = time.monotonic()
    return now - choose(list(ages.changed_at.values()) or [now])
