"""The engine: folds events, and decides. Live scheduling and `simulate` both call this."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np

from berth.engine import VERSION
from berth.engine.changes import Change
from berth.engine.cluster import Cluster
from berth.engine.filtering import held_back, run_filters
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Plugin
from berth.engine.ranking import best, run_scorers, sample
from berth.engine.registry import BUILT_IN
from berth.events.ledger import Ledger
from berth.events.types import Checkpoint, Configured, Decided, Event, Position
from berth.model.decision import Candidate, Decision, PodRef
from berth.model.pod import Pod

CANDIDATES_KEPT = 5


class Attempt(NamedTuple):
    decision: Decision
    wakes_on: Change
    """What could help, if the pod was not placed."""


class Engine:
    def __init__(
        self, checkpoint: Checkpoint | None = None, registry: Mapping[str, type[Plugin]] = BUILT_IN
    ) -> None:
        self.ledger = Ledger.restore(checkpoint)
        self.cluster = Cluster(self.ledger)
        self._registry = registry
        self._configure()

    def apply(self, event: Event) -> Change:
        change = self.cluster.apply(event)
        if isinstance(event, Configured):
            self._configure()
        return change

    def should_try(self, pod: Pod) -> bool:
        """Whether the pod is ours, needs a node, has none reserved, and is not gated."""
        return (
            pod.awaits_node
            and pod.scheduler in self._profiles
            and self.ledger.reserved_node(pod.uid) is None
            and held_back(pod, self._pipeline(pod.scheduler)) is None
        )

    def decide(
        self,
        pod: Pod,
        decision_id: str,
        now: datetime,
        profile: str | None = None,
        top: int | None = CANDIDATES_KEPT,
    ) -> Attempt:
        """Changes nothing: apply the result's `event` to reserve. `top=None` ranks every node."""
        pipeline = self._pipeline(profile or pod.scheduler)
        table = self.cluster.table
        verdicts = run_filters(pod, pipeline, self.cluster)
        feasible_count = int(np.count_nonzero(verdicts.feasible))
        candidates: tuple[Candidate, ...] = ()
        if feasible_count:
            percentage = pipeline.profile.percentage_of_nodes_to_score
            scored = sample(pod, table, verdicts.feasible, percentage)
            scores = run_scorers(pod, pipeline, self.cluster, scored)
            count = min(top or feasible_count, int(np.count_nonzero(scored)))
            candidates = best(pod, table, scored, scores, count)
            message = f"{feasible_count}/{table.node_count} nodes are available."
        elif table.node_count:
            message = verdicts.summary()
        else:
            message = "no nodes available to schedule pods"
        decision = Decision(
            id=decision_id,
            time=now,
            outcome="scheduled" if candidates else "unschedulable",
            pod=PodRef(pod.namespace, pod.name, pod.uid),
            profile=pipeline.profile.name,
            node=candidates[0].node if candidates else None,
            evaluated=table.node_count,
            feasible=feasible_count,
            reasons=verdicts.reasons,
            message=message,
            candidates=candidates,
        )
        return Attempt(decision, verdicts.wakes_on)

    def event(self, decision: Decision, as_of: Position) -> Decided:
        return Decided(as_of, self._config_hash, VERSION, decision)

    def _configure(self) -> None:
        config = self.ledger.config
        self._config_hash = config.digest() if config else ""
        self._profiles = {profile.name: profile for profile in config.profiles} if config else {}
        self._pipelines: dict[str, Pipeline] = {}

    def _pipeline(self, name: str) -> Pipeline:
        """Built on first use: an old configuration in the log may name a plugin that is gone."""
        if name not in self._pipelines:
            self._pipelines[name] = Pipeline(self._profiles[name], self._registry)
        return self._pipelines[name]
