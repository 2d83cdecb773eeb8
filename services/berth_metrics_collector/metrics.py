"""The collector's metrics, and its account of what it skipped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Literal

import structlog
from opentelemetry.metrics import CallbackOptions, Observation

from berth.model.usage import NodeMetric
from berth.runtime.telemetry import meter

Reason = Literal["unavailable", "unreadable", "incomplete", "counter-reset", "future", "no-node"]

_COMPLAINTS_REMEMBERED_MAX = 20_000
_DETAIL_LENGTH_MAX = 500

_log = structlog.get_logger()


class Metrics:
    def __init__(self) -> None:
        self.source: str | None = None
        """None while another replica leads."""
        self.reports: Mapping[str, NodeMetric] = {}
        self.logged_count = 0
        self.skipped: Counter[Reason] = Counter()
        self._complaints: dict[str, Reason] = {}
        gauge, counter = meter.create_observable_gauge, meter.create_observable_counter
        gauge("berth_usage_source", [self._source], description="1 for the source in use.")
        gauge("berth_usage_nodes", [self._nodes], description="Nodes that have a usage report.")
        gauge(
            "berth_usage_report_age_seconds",
            [self._ages],
            description="The age of the newest and of the oldest usage report.",
        )
        counter("berth_usage_reports", [self._logged], description="Usage reports logged.")
        counter("berth_usage_skipped", [self._skips], description="Samples left out, by reason.")

    def skip(self, what: str, reason: Reason, detail: str) -> None:
        """Counts every time, but logs only when `what` has a new reason."""
        self.skipped[reason] += 1
        if self._complaints.get(what) != reason:
            if len(self._complaints) >= _COMPLAINTS_REMEMBERED_MAX:
                self._complaints.clear()
            self._complaints[what] = reason
            _log.warning("skipped", what=what, reason=reason, detail=detail[:_DETAIL_LENGTH_MAX])

    def recovered(self, what: str) -> None:
        self._complaints.pop(what, None)

    def _source(self, _: CallbackOptions) -> Iterable[Observation]:
        return [Observation(1, {"source": self.source})] if self.source else []

    def _nodes(self, _: CallbackOptions) -> Iterable[Observation]:
        return [Observation(len(self.reports))] if self.source else []

    def _ages(self, _: CallbackOptions) -> Iterable[Observation]:
        if times := [report.time for report in list(self.reports.values()) if report.time]:
            for which, time in (("newest", max(times)), ("oldest", min(times))):
                yield Observation((datetime.now(UTC) - time).total_seconds(), {"report": which})

    def _logged(self, _: CallbackOptions) -> Iterable[Observation]:
        return [Observation(self.logged_count)]

    def _skips(self, _: CallbackOptions) -> Iterable[Observation]:
        return [Observation(n, {"reason": reason}) for reason, n in list(self.skipped.items())]
