"""The core's metrics. They are read when scraped, so a decision pays for one addition."""

from collections import Counter
from collections.abc import Iterable

from opentelemetry.metrics import CallbackOptions, Observation

from berth.model.decision import Decision
from berth.runtime.telemetry import meter
from berth_scheduling_core.queue import Queue, State

_QUEUE_NAMES: dict[State, str] = {
    "active": "active",
    "backoff": "backoff",
    "waiting": "unschedulable",
}


class Metrics:
    def __init__(self) -> None:
        self.queue: Queue | None = None
        self._decisions: Counter[tuple[str, str]] = Counter()
        meter.create_observable_counter(
            "berth_decisions", [self._observe_decisions], description="Decisions made."
        )
        meter.create_observable_gauge(
            "scheduler_pending_pods", [self._observe_queue], description="Pods in each queue."
        )

    def count(self, decision: Decision) -> None:
        self._decisions[decision.outcome, decision.profile] += 1

    def _observe_decisions(self, _: CallbackOptions) -> Iterable[Observation]:
        for (outcome, profile), count in list(self._decisions.items()):
            yield Observation(count, {"outcome": outcome, "profile": profile})

    def _observe_queue(self, _: CallbackOptions) -> Iterable[Observation]:
        if self.queue is not None:
            counts = self.queue.counts()
            for state, name in _QUEUE_NAMES.items():
                yield Observation(counts[state], {"queue": name})
