"""The core's metrics, under kube-scheduler's names where they mean the same."""

from collections import Counter
from collections.abc import Iterable

from opentelemetry.metrics import CallbackOptions, Observation

from berth.engine.filtering import LAST_RESORT
from berth.model.decision import Decision
from berth.runtime.telemetry import gauge, meter
from berth.scheduling.queue import Queue, State
from berth_scheduling_core.wait_metrics import WaitMetrics

_QUEUES: tuple[State, ...] = ("active", "backoff", "unschedulable")


class Metrics:
    def __init__(self) -> None:
        self.queue: Queue | None = None
        """None unless this replica leads."""
        self._decisions: Counter[tuple[str, str]] = Counter()
        self._degraded = False
        self.waits = WaitMetrics()
        meter.create_observable_counter(
            "scheduler_schedule_attempts",
            [self._observe_attempts],
            description="Decisions, by result. A retry that fails as the last did is not one.",
        )
        meter.create_observable_counter(
            "berth_observed_placements",
            [self._observe_placements],
            description="Other schedulers' placements that were judged.",
        )
        meter.create_observable_gauge(
            "scheduler_pending_pods", [self._observe_queue], description="Pods in each queue."
        )
        gauge(
            "berth_scheduling_degraded",
            "1 if the last decision has a note on the cluster, such as expired usage reports.",
            lambda: None if self.queue is None else int(self._degraded),
        )
        self._seconds = meter.create_histogram(
            "scheduler_scheduling_algorithm_duration_seconds",
            description="The time that a decision takes, with its extenders.",
            explicit_bucket_boundaries_advisory=[0.000125 * 2**power for power in range(18)],
        )
        self._victims = meter.create_histogram(
            "scheduler_preemption_victims",
            description="The victims of each preemption.",
            explicit_bucket_boundaries_advisory=[2**power for power in range(7)],
        )

    def count(self, decision: Decision, seconds: float) -> None:
        self._decisions[decision.outcome, decision.profile] += 1
        self._degraded = any(note != LAST_RESORT for note in decision.notes)
        self._seconds.record(seconds)
        if decision.victims:
            self._victims.record(len(decision.victims))

    def _observe_attempts(self, _: CallbackOptions) -> Iterable[Observation]:
        for (outcome, profile), count in list(self._decisions.items()):
            if outcome != "observed":
                yield Observation(count, {"result": outcome, "profile": profile})

    def _observe_placements(self, _: CallbackOptions) -> Iterable[Observation]:
        counts = list(self._decisions.items())
        yield Observation(sum(count for (outcome, _), count in counts if outcome == "observed"))

    def _observe_queue(self, _: CallbackOptions) -> Iterable[Observation]:
        if self.queue is not None:
            counts = self.queue.counts()
            for state in _QUEUES:
                yield Observation(counts[state], {"queue": state})
