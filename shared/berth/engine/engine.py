"""The engine: folds events, and decides. Live scheduling and `simulate` both call this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine import VERSION
from berth.engine.attempt import AttemptResult, attempt
from berth.engine.extending import Ask, Consultation, Extenders, answered, answers_from
from berth.engine.filtering import held_back
from berth.engine.gangs.deciding import GangPlacer, GangResult
from berth.engine.gangs.decisions import Part, parts_of
from berth.engine.gangs.gang import Gang
from berth.engine.observing import observe, unjudged
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError, Plugin
from berth.engine.preemption.preempt import may_search
from berth.engine.registry import BUILT_IN
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.verdicts import Verdicts
from berth.errors import InputError
from berth.events.ledger import Ledger
from berth.events.types import Checkpoint, Decided, Event, Position
from berth.model.decision import Decision, GangAttempt, PodRef
from berth.model.pod import Pod

CANDIDATES_KEPT = 5

_NO_REPLIES = answers_from(())


class Attempt(NamedTuple):
    decision: Decision
    wakes_on: Change
    """What could help, if the pod was not placed."""
    searched: bool
    """Whether it searched for victims."""


class GangDecisions(NamedTuple):
    decisions: list[Decision]
    """To be folded in this order, with nothing between them."""
    result: GangResult


class Engine:
    def __init__(
        self, checkpoint: Checkpoint | None = None, registry: Mapping[str, type[Plugin]] = BUILT_IN
    ) -> None:
        self.ledger = Ledger.restore(checkpoint)
        self.cluster = Cluster(self.ledger, self._configure)
        self._registry = registry
        self._configure()

    def apply(self, event: Event) -> Change:
        return self.cluster.apply(event)

    def should_try(self, pod: Pod) -> bool:
        """Whether the pod is ours, needs a node, has none reserved, and is not gated."""
        if not pod.awaits_node or not self._is_ours(pod):
            return False
        if self.ledger.reserved_node(pod.uid) is not None:
            return False
        try:
            return held_back(pod, self.pipeline(pod.scheduler)) is None
        except AttemptError:
            return True  # So that a decision reports it.

    def decide(
        self,
        pod: Pod,
        decision_id: str,
        now: datetime,
        profile: str | None = None,
        top: int | None = CANDIDATES_KEPT,
        ask: Ask | None = None,
    ) -> Attempt:
        """Changes nothing: apply the result's `event` to reserve. `top=None` ranks every node.

        Without `ask`, extenders are left out.
        """
        steps = self._decide_in_steps(pod, decision_id, now, profile, top, with_extenders=bool(ask))
        return answered(steps, ask or _NO_REPLIES)

    def decide_in_steps(self, pod: Pod, decision_id: str, now: datetime) -> Consultation[Attempt]:
        """`decide`, for a caller that must wait for extenders. It may fold nothing meanwhile."""
        return self._decide_in_steps(
            pod, decision_id, now, None, CANDIDATES_KEPT, with_extenders=True
        )

    def may_search(self, pod: Pod, now: datetime) -> Change | None:
        """If a decision now would search for victims, which is slow: what else could help."""
        self.cluster.now = now
        try:
            return may_search(pod, self.pipeline(pod.scheduler), self.cluster)
        except AttemptError:
            return None  # So that a decision reports it.

    def _decide_in_steps(
        self,
        pod: Pod,
        decision_id: str,
        now: datetime,
        profile: str | None,
        top: int | None,
        *,
        with_extenders: bool,
    ) -> Consultation[Attempt]:
        self.cluster.now = now
        pipeline, table = self.pipeline(profile or pod.scheduler), self.cluster.table
        extenders = Extenders(self._extenders if with_extenders else (), pod, table)
        try:
            result = yield from attempt(pod, pipeline, self.cluster, extenders, now, top)
        except AttemptError as error:
            result = AttemptResult("error", str(error))
        node = result.candidates[0].node if result.candidates else None
        decision = self._decision(
            pod, decision_id, now, pipeline, node, result, extenders, self._notes(pipeline)
        )
        return Attempt(decision, result.wakes_on, result.preemption.searched)

    def unmet_gang(self, pod: Pod, profile: str | None = None) -> Gang | None:
        """The pod's gang, if it lacks members, so that the pod must be placed by `decide_gang`."""
        if pod.gang is None or self.pipeline(profile or pod.scheduler).gangs is None:
            return None
        gang = Gang(self.cluster, pod)
        return None if gang.is_met else gang

    def gang_profile(self, schedulers: Iterable[str]) -> str | None:
        """The first of these that is a profile which places gangs."""
        ours = () if self._observe_only else sorted(self._profiles.keys() & set(schedulers))
        return next((name for name in ours if self.pipeline(name).gangs), None)

    def decide_gang(
        self,
        gang: Gang,
        next_id: Callable[[], str],
        now: datetime,
        profile: str,
        top: int | None = CANDIDATES_KEPT,
        ask: Ask | None = None,
        *,
        preempt: bool = True,
    ) -> GangDecisions:
        """Like `decide`, for all the gang's waiting members. They must be in the ledger."""
        steps = self.decide_gang_in_steps(
            gang, next_id, now, profile, top, with_extenders=bool(ask), preempt=preempt
        )
        return answered(steps, ask or _NO_REPLIES)

    def decide_gang_in_steps(
        self,
        gang: Gang,
        next_id: Callable[[], str],
        now: datetime,
        profile: str,
        top: int | None = CANDIDATES_KEPT,
        *,
        with_extenders: bool = True,
        preempt: bool = True,
        search_for_victims: bool = True,
    ) -> Consultation[GangDecisions]:
        """Extenders cannot see a trial, so each is asked about each member before it begins."""
        self.cluster.now, table = now, self.cluster.table
        pipeline, asked = self.pipeline(profile), dict[str, Extenders]()
        parts: list[Part]
        try:
            placer = GangPlacer(gang, pipeline, top)
            for pod in placer.waiting if with_extenders and not placer.hold else ():
                if self._extenders and (own := Extenders(self._extenders, pod, table)).interested:
                    asked[pod.uid], offered = own, Verdicts(table, table.present)
                    yield from own.filter(offered)
                    yield from own.prioritize(offered.feasible)
            placer.replies = {uid: each.replies for uid, each in asked.items()}
            result = placer.decide(preempt=preempt, search_for_victims=search_for_victims)
            parts = list(parts_of(placer, result))
        except AttemptError as error:
            result, waiting = GangResult("error", str(error)), gang.waiting()
            counted = gang.counted
            whole = GangAttempt("", gang.name, gang.minimum, counted + len(waiting), counted, 0)
            failed = AttemptResult("error", str(error))
            parts = [(pod, failed, replace(whole, code=result.code)) for pod in waiting]
        decided = {pod.uid for pod, _, _ in parts}
        # A spare member that did not fit has no decision, yet replay needs what was said of it.
        for pod in (pod for pod in gang.waiting() if asked and pod.uid not in decided):
            if pod.uid in asked:
                spare = replace(parts[0][2], within={}, spare=True)
                left_out = f"Gang {gang.name} starts without this spare member, which does not fit."
                parts.append((pod, AttemptResult("unschedulable", left_out), spare))
        ids, notes = [next_id() for _ in parts], self._notes(pipeline)
        decisions = [
            self._decision(
                pod,
                own_id,
                now,
                pipeline,
                own.candidates[0].node if own.candidates else None,
                own,
                asked.get(pod.uid),
                notes,
                replace(whole, id=ids[0]),
            )
            for own_id, (pod, own, whole) in zip(ids, parts, strict=True)
        ]
        return GangDecisions(decisions, result)

    def placed_by_another(self, landed: Pod) -> Pod | None:
        """The pod as it was while waiting, if this new version shows another scheduler's bind."""
        waiting = self.ledger.pods.get(landed.uid)
        if waiting is None or waiting.node or not landed.node or self._is_ours(waiting):
            return None
        # During a listing the state is not whole, and the bind may be old.
        unexpected = self.ledger.synced and self.ledger.reserved_node(landed.uid) is None
        return waiting if unexpected else None

    def observe(
        self,
        pod: Pod,
        node: str,
        decision_id: str,
        now: datetime,
        profile: str | None = None,
        top: int | None = CANDIDATES_KEPT,
    ) -> Decision:
        """Judge `node` for a waiting pod, by the profile of its scheduler's name or the first."""
        self.cluster.now = now
        own = pod.scheduler if pod.scheduler in self._profiles else next(iter(self._profiles))
        pipeline = self.pipeline(profile or own)
        try:
            result = observe(pod, node, pipeline, self.cluster, top)
        except AttemptError as error:
            result = unjudged(pod, node, str(error))
        return self._decision(
            pod, decision_id, now, pipeline, node, result, None, notes=self._notes(pipeline)
        )

    def _notes(self, pipeline: Pipeline) -> list[str]:
        return [note for each in pipeline.noters if (note := each.note(self.cluster))]

    def _decision(
        self,
        pod: Pod,
        decision_id: str,
        now: datetime,
        pipeline: Pipeline,
        node: str | None,
        result: AttemptResult,
        extenders: Extenders | None,
        notes: Sequence[str],
        gang: GangAttempt | None = None,
    ) -> Decision:
        decision = Decision(
            id=decision_id,
            time=now,
            outcome=result.outcome,
            pod=_ref(pod),
            profile=pipeline.profile.name,
            node=node,
            evaluated=self.cluster.table.node_count,
            feasible=result.feasible_count,
            reasons=result.reasons,
            message=result.message,
            candidates=result.candidates,
            nominated=result.preemption.nominated,
            victims=tuple(map(_ref, result.preemption.victims)),
            deallocation=result.deallocation,
            extender_replies=tuple(extenders.replies) if extenders else (),
            binding_extender=extenders.binder if node and extenders else None,
            observation=result.observation,
            notes=(*notes, *result.notes),
            gang=gang,
        )
        if victims := result.preemption.victims:
            table = self.cluster.table
            nodes = {each.uid: table.names[table.placed[each.uid][1]] for each in victims}
            elsewhere = {uid: name for uid, name in nodes.items() if name != decision.nominated}
            decision = replace(decision, victim_nodes=elsewhere)
        reserved = result.reservations
        return decision.with_reservations(reserved) if reserved else decision

    def _is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self._profiles and not self._observe_only

    def event(self, decision: Decision, as_of: Position) -> Decided:
        return Decided(as_of, self._config_hash, VERSION, decision)

    def _configure(self) -> None:
        config = self.ledger.config
        self._config_hash = config.digest() if config else ""
        self._profiles = {profile.name: profile for profile in config.profiles} if config else {}
        self._extenders = config.extenders if config else ()
        self._observe_only = config is not None and config.observe_only
        self._pipelines: dict[str, Pipeline] = {}

    def pipeline(self, name: str) -> Pipeline:
        """Built on first use: an old configuration in the log may name a plugin that is gone."""
        if name not in self._pipelines:
            if name not in self._profiles:
                raise InputError(f"the configuration has no profile {name!r}")
            self._pipelines[name] = Pipeline(self._profiles[name], self._registry)
        return self._pipelines[name]


def _ref(pod: Pod) -> PodRef:
    return PodRef(pod.namespace, pod.name, pod.uid)
