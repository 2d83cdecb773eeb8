"""`berth replay --config`: judges recorded decisions under another configuration.

Each is judged on the state that it was made on. Where the result differs, the two configurations
are run plugin by plugin to find the one that causes it.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.config import installed_plugins
from berth.engine.engine import Engine
from berth.engine.extending import Extenders, answered, answers_from
from berth.engine.filtering import filter_with_preference, run_filters
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError, Plugin
from berth.engine.ranking import run_scorers, sample
from berth.engine.state.arrays import Mask, only_rows
from berth.engine.state.cluster import Cluster
from berth.engine.verdicts import Verdicts
from berth.errors import InputError
from berth.events.types import LOG_START, Configured, Decided
from berth.history.findings import ConfigEffect, Effect
from berth.history.recompute import recompute
from berth.model.config import Config, Profile
from berth.model.decision import Decision
from berth.model.extender import Extender

_SAMPLING = "percentageOfNodesToScore"


class Cause(NamedTuple):
    plugin: str | None
    why: str


UNEXPLAINED = Cause(None, "no plugin accounts for it; does the decision replay as it is?")


class CompiledProfile:
    """A profile's pipeline, and a pipeline for each of its filters alone."""

    def __init__(
        self,
        profile: Profile,
        extenders: tuple[Extender, ...],
        registry: Mapping[str, type[Plugin]],
    ) -> None:
        self.extenders = extenders
        self.pipeline = Pipeline(profile, registry)
        self.filters = {
            name: Pipeline(_filtering_only(profile, name), registry)
            for name in (*profile.gates, *profile.prefilters, *profile.filters)
        }


class Evaluation:
    """How one profile filters and scores the pod of a recorded decision."""

    def __init__(
        self,
        profile: CompiledProfile,
        cluster: Cluster,
        recorded: Decision,
        scoring_by: Config | None = None,
    ) -> None:
        """`scoring_by` is needed if its Kubernetes version is not the one that `cluster` holds."""
        self._scoring_by = scoring_by
        self._profile, self._cluster, self._table = profile, cluster, cluster.table
        cluster.now = recorded.time
        self._pod = cluster.ledger.pods[recorded.pod.uid]
        self._ask = answers_from(recorded.extender_replies)
        self._extenders = Extenders(profile.extenders, self._pod, cluster.table)
        self._verdicts, preferred = filter_with_preference(self._pod, profile.pipeline, cluster)
        answered(self._extenders.filter(self._verdicts), self._ask)
        self._fitting = self._verdicts.feasible.copy()
        if preferred:
            self._verdicts.prefer(preferred)

    def rejection(self, node: str) -> Cause | None:
        """The plugin or extender that rejects the node, and its reason. None if the node fits."""
        row = self._table.row_of[node]
        if self._verdicts.feasible[row]:
            return None
        only = only_rows(self._table.size, [row])
        for name, pipeline in self._profile.filters.items():
            judging = pipeline.steering if self._fitting[row] and pipeline.steering else pipeline
            alone = run_filters(self._pod, judging, self._cluster, only)
            if not alone.feasible[row]:
                return Cause(name, _reasons(alone, row))
        refusers = (r.extender for r in self._extenders.replies if node not in r.passed)
        return Cause(next(refusers, None), _reasons(self._verdicts, row))

    def margins(self, ahead: str, behind: str) -> dict[str, int] | None:
        """By how much each plugin prefers `ahead`. None unless both are among the nodes scored."""
        rows = [self._table.row_of[node] for node in (ahead, behind)]
        percentage = self._profile.pipeline.profile.percentage_of_nodes_to_score
        scored: Mask = sample(self._pod, self._table, self._verdicts.feasible, percentage)
        if not scored[rows].all():
            return None
        with self._cluster.transaction():
            if self._scoring_by:
                self._cluster.apply(Configured(LOG_START, self._scoring_by))
            scores = run_scorers(self._pod, self._profile.pipeline, self._cluster, scored)
        scores += answered(self._extenders.prioritize(scored), self._ask)
        return {
            name: int(values[rows[0]]) - int(values[rows[1]])
            for name, values in scores
            if isinstance(values, np.ndarray)
        }


def find_cause(
    before: Evaluation, after: Evaluation, old_node: str | None, new_node: str | None
) -> Cause:
    if old_node and (rejection := after.rejection(old_node)):
        return rejection._replace(why=f"now rejects {old_node}: {rejection.why}")
    if new_node and (rejection := before.rejection(new_node)):
        return rejection._replace(why=f"no longer rejects {new_node}: {rejection.why}")
    if not (old_node and new_node):
        return UNEXPLAINED
    old, new = before.margins(new_node, old_node), after.margins(new_node, old_node)
    if old is None or new is None:
        return Cause(_SAMPLING, "another sample of the nodes is scored")
    shifts = {name: new.get(name, 0) - old.get(name, 0) for name in sorted(old | new)}
    name = max(shifts, key=shifts.__getitem__, default=None)
    if name is None or shifts[name] <= 0:
        return UNEXPLAINED
    leads = f"{old.get(name, 0):+} to {new.get(name, 0):+}"
    return Cause(name, f"the lead of {new_node} over {old_node} goes from {leads} points")


def _filtering_only(profile: Profile, name: str) -> Profile:
    def only(names: tuple[str, ...]) -> tuple[str, ...]:
        return (name,) if name in names else ()

    phases = {phase: only(getattr(profile, phase)) for phase in ("gates", "prefilters", "filters")}
    return replace(profile, **phases, post_filters=(), scores={})


def _reasons(verdicts: Verdicts, row: int) -> str:
    given = (each.reason for each in verdicts.rejections if each.nodes[row])
    return verdicts.refusal or ", ".join(given)


class ConfigComparison:
    def __init__(self, config: Config) -> None:
        self._given = self.config = config
        self._recorded: Config | None = None
        self.notes: dict[str, None] = {}
        """The keys are an ordered set."""
        self._registry = installed_plugins()
        self._recorded_profiles: dict[str, CompiledProfile] = {}
        self._profiles = self._compile(config)
        if not (self._profiles or config.kubernetes_version):
            raise InputError("config: it has no profiles")
        if config.extenders:
            self.notes[
                "no extender is called: each says what it said then, so a node that it was not "
                "offered stays out, and one that was not asked has no say"
            ] = None

    def set_recorded(self, recorded: Config | None) -> None:
        """Sets the recorded configuration, which made the decisions that follow."""
        self._recorded, self.config = recorded, self._given.in_place_of(recorded)
        try:
            self._recorded_profiles = self._compile(recorded) if recorded else {}
        except InputError as error:
            self._recorded_profiles = {}
            self.notes[f"some changes name no plugin, because of the recorded {error}"] = None
        if not self._given.profiles:
            self._profiles = self._recorded_profiles

    def effects_on(self, engine: Engine, attempt: Sequence[Decided]) -> Iterator[ConfigEffect]:
        """`engine` holds this configuration, not the recorded one."""
        recorded = [each.decision for each in attempt]
        profile = self._profile_for(recorded[0].profile)
        again = recompute(engine, [replace(each, profile=profile) for each in recorded])
        return filter(None, map(partial(self._effect_on, engine), recorded, again))

    def _effect_on(
        self, engine: Engine, recorded: Decision, again: Decision
    ) -> ConfigEffect | None:
        recorded, again = _as_berths_choice(recorded), _as_berths_choice(again)
        effect = _effect(recorded, again)
        if effect is None:
            return None
        if recorded.outcome == "observed":
            self.notes["for another scheduler's pods, the nodes are those Berth ranks first"] = None
        found = self._cause(engine, recorded, again)
        about = (recorded.id, recorded.time, recorded.pod)
        return ConfigEffect(*about, effect, recorded.node, again.node, *found)

    def _compile(self, config: Config) -> dict[str, CompiledProfile]:
        return {
            each.name: CompiledProfile(each, config.extenders, self._registry)
            for each in config.profiles
        }

    def _profile_for(self, name: str) -> str:
        if name in self._profiles or not self._given.profiles:
            return name
        first = self.config.profiles[0].name
        self.notes[f"the configuration has no profile {name}, so {first} judged its pods"] = None
        return first

    def _scoring_before(self) -> Config | None:
        old = self._recorded
        return old if old and old.kubernetes_version != self.config.kubernetes_version else None

    def _cause(self, engine: Engine, recorded: Decision, again: Decision) -> Cause:
        if again.outcome == "error":
            return Cause(None, again.message)
        if recorded.outcome == "error":
            return Cause(None, f"it no longer fails with: {recorded.message}")
        if recorded.gang or again.gang:
            return Cause("GangScheduling", "its gang is placed otherwise as a whole")
        if recorded.node == again.node:
            return Cause("DefaultPreemption", f"evicts {_victims(again)}, was {_victims(recorded)}")
        old_profile = self._recorded_profiles.get(recorded.profile)
        if old_profile is None or (recorded.node and recorded.node not in engine.ledger.nodes):
            return UNEXPLAINED
        try:
            before = Evaluation(old_profile, engine.cluster, recorded, self._scoring_before())
            after = Evaluation(self._profiles[again.profile], engine.cluster, recorded)
            return find_cause(before, after, recorded.node, again.node)
        except AttemptError as error:
            return Cause(None, str(error))


def _as_berths_choice(decision: Decision) -> Decision:
    """Another scheduler's choice cannot change, so the node that Berth ranks first is compared."""
    if decision.outcome != "observed":
        return decision
    return replace(decision, node=decision.candidates[0].node if decision.candidates else None)


def _effect(recorded: Decision, again: Decision) -> Effect | None:
    if recorded.node == again.node:
        return None if recorded.victims == again.victims else "preempts-otherwise"
    if recorded.node and again.node:
        return "moves"
    return "now-fits" if again.node else "becomes-pending"


def _victims(decision: Decision) -> str:
    return " and ".join(map(str, decision.victims)) or "nobody"
