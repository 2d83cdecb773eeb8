"""Why a gang waits: one diagnosis for all its members."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace as with_fields
from functools import cached_property, partial

from msgspec.structs import replace

from berth.engine.gangs.deciding import HOLDING, SEARCH_LIMITED
from berth.engine.gangs.domains import Domain, domain_text
from berth.engine.gangs.gang import GROUP_MISSING, INCOMPLETE, NO_FIT, NO_TOPOLOGY, PREEMPTING, Gang
from berth.engine.plugin import AttemptError
from berth.explain.advice import gangs as advice
from berth.explain.answer import Advice, Diagnosis, DomainRoom, GangSummary, NodeVerdict
from berth.explain.case import Finding, Remedy
from berth.explain.causes import find_cause
from berth.explain.causes.labels import similar_keys
from berth.explain.context import PodContext
from berth.explain.filter_results import FilterResults
from berth.explain.gang_trials import GangTrials
from berth.explain.spelling import corrected
from berth.model.decision import GangAttempt
from berth.model.gang import Group, VolcanoPodGroup
from berth.words import counted, listed, titles

SHORT, HALF_PLACED = "gang-short", "gang-half-placed"

_OF_COUNT = (NO_FIT, INCOMPLETE)
_DOMAINS_SHOWN = 3
# Causes that only say there is no room now. With any other, that is the gang's cause too.
_LACK_OF_ROOM = (
    *("full", "fragmented", "anti-affinity", "host-port", "spread", "pod-affinity"),
    *("devices-in-use", "rejected"),
)


class GangCase:
    """A waiting member, and what becomes of its gang when it is tried now, with no preemption."""

    def __init__(self, context: PodContext, gang: Gang) -> None:
        self._context, self._gang, self._ledger = context, gang, context.engine.ledger
        self._trials = GangTrials(context)
        self.placer, self.result = self._trials.decide()

    @classmethod
    def of(cls, context: PodContext) -> "GangCase | None":
        """None for a pod that is to be explained by itself."""
        pod, engine = context.pod, context.engine
        stored = engine.ledger.pods.get(pod.uid)
        if stored is None or not stored.awaits_node or pod.gates:
            return None
        gang = engine.unmet_gang(pod, context.profile)
        if gang is None:
            return None
        case = cls(context, gang)
        # A scheduler that knows no gangs would not care that this one lacks a group or members.
        is_own_fault = case._is_foreign and not case.result.left_out and case.result.code
        alone = with_fields(context, pod=replace(pod, gang=None))
        return None if is_own_fault and not FilterResults(alone).feasible.any() else case

    @property
    def _is_foreign(self) -> bool:
        config = self._ledger.config
        return self._context.profile != self._context.pod.scheduler or bool(
            config and config.observe_only
        )

    @contextmanager
    def next_member(self) -> Iterator[FilterResults]:
        """The filters' results for the first member that does not fit, beside those that do."""
        with self._trials.beside_those_that_fit(self.placer, self.result) as context:
            yield FilterResults(context, steered=False)

    def on_node(self, row: int) -> tuple[NodeVerdict, tuple[str, ...]]:
        """With a note, if it is judged in its own domain, which is not the best one."""
        gang, result, node = self._gang, self.result, self._context.node(row)
        domain, notes = ((gang.required, node.labels.get(gang.required, "")),), tuple[str, ...]()
        if (
            result.left_out
            and gang.required in node.labels
            and not gang.rows
            and domain != result.domain
        ):
            with gang.cluster.transaction():
                self.placer.drop_nominations()
                placed = self.placer.search.as_many_as_fit(domain, gang.goal)
            left_out = self.placer.search.first_left_out(placed, gang.goal)
            result = with_fields(result, domain=domain, placed=placed, left_out=left_out)
            fit = f"the {counted(len(placed), 'member')} that fit in its {domain_text(domain)}"
            notes = (f"{node.name} is judged after {fit}.",) * bool(placed)
        with self._trials.beside_those_that_fit(self.placer, result) as context:
            return FilterResults(context, steered=False).verdict(row), notes

    @cached_property
    def finding(self) -> Finding | None:
        """None if the gang can start."""
        result, gang = self.result, self._gang
        if not result.code:
            return None
        if making_room := self._making_room():
            return making_room
        code, text, figures = result.code, result.text, {"gang": gang.name}
        figures |= {"minimum": str(gang.minimum), "fit": str(len(result.placed))}
        remedies: tuple[Remedy, ...] = (self._correction,)
        if result.left_out:
            own, remedies = self._own_cause(), advice.for_room(self._trials, self.placer, result)
            if own:
                code, figures = own.diagnosis.code, own.diagnosis.figures | figures
                remedies = (partial(advice.for_all_members, self._trials, result), *remedies)
            else:
                with self.next_member() as results:
                    own = None if results.feasible.any() else find_cause(results)
            text += f" ({SEARCH_LIMITED})" * result.is_limited
            text += f"; as for {result.left_out.name}, {own.diagnosis.text}" if own else ""
        lead = f"its gang {gang.name} cannot start"
        if placed := len(gang.placed()):
            by = self._context.pod.scheduler if self._is_foreign else "Berth"
            how = "half placed" if self._is_foreign else "short"
            lead = (
                f"its gang {gang.name} is {how}, and the {counted(placed, 'member')} that {by} "
                f"placed {'holds' if placed == 1 else 'hold'} room meanwhile"
            )
            code = (HALF_PLACED if self._is_foreign else SHORT) if code in _OF_COUNT else code
        return Finding(Diagnosis(code, f"{lead}: {text}{self._held_room()}", figures), remedies)

    def summary(self) -> GangSummary:
        gang, result = self._gang, self.result
        domains = self._roomiest() if result.left_out and gang.required else []
        members = gang.counted + len(self.placer.waiting)
        parts = [f"{members:,} exist", f"{gang.counted:,} placed or done"]
        if result.left_out or not result.code:
            parts.append(f"{len(result.placed):,} {'more ' * bool(gang.counted)}would fit")
        text = f"Gang {gang.name} needs {counted(gang.minimum, 'member')}: {listed(parts)}."
        if domains:
            holds = [f"{domain_text(domain)} holds {count:,}" for domain, count in domains]
            text += f" At best, {listed(holds)}."
        return GangSummary(
            text + _queue_note(gang.group),
            gang.name,
            gang.minimum,
            members,
            gang.counted,
            len(result.placed),
            next_member=result.left_out.name if result.left_out else None,
            domains=tuple(DomainRoom(dict(domain), count) for domain, count in domains),
        )

    def _roomiest(self) -> list[tuple[Domain, int]]:
        placer, counts = self.placer, {self.result.domain: len(self.result.placed)}
        with self._context.engine.cluster.transaction():
            placer.drop_nominations()
            for domain in placer.roomiest()[:_DOMAINS_SHOWN]:
                if domain not in counts:
                    counts[domain] = len(placer.search.as_many_as_fit(domain, self._gang.goal))
        return sorted(counts.items(), key=lambda each: -each[1])[:_DOMAINS_SHOWN]

    def _own_cause(self) -> Finding | None:
        """If the member that is left out could go nowhere for a reason of its own."""
        assert self.result.left_out is not None
        try:
            results = FilterResults(with_fields(self._context, pod=self.result.left_out))
        except AttemptError:
            return None
        found = None if results.feasible.any() else find_cause(results)
        return found if found and found.diagnosis.code not in _LACK_OF_ROOM else None

    def _last_attempt(self) -> GangAttempt | None:
        nominees = (p.uid for p in self.placer.waiting if p.uid in self._ledger.nominations)
        return next((self._ledger.standing[uid].gang for uid in nominees), None)

    def _making_room(self) -> Finding | None:
        ledger, last = self._ledger, self._last_attempt()
        nodes = {ledger.nominations.get(pod.uid) for pod in self.placer.waiting} - {None}
        victims = [p for uid in ledger.victims if (p := ledger.pods[uid]).node in nodes]
        if not (last and last.code == PREEMPTING and victims):
            return None
        where = counted(len(nodes), "node")
        where += f" in {domain_text(tuple(last.domain.items()))}" * bool(last.domain)
        text = f"room is being made for its gang {last.name} on {where} by preempting "
        wait = Advice(
            "wait", "Wait for those pods to stop, which may take their whole grace period."
        )
        diagnosis = Diagnosis(PREEMPTING, text + titles(victims), {"gang": last.name})
        return Finding(diagnosis, (lambda: wait,))

    def _held_room(self) -> str:
        last = self._last_attempt()
        is_holding = last is not None and last.starvation == HOLDING
        return "; it keeps the room that is freed on the nodes nominated for it" * is_holding

    def _correction(self) -> Advice | None:
        """For a gang that was not tried on any node."""
        gang, cluster = self._gang, self._context.engine.cluster
        if self.result.code == NO_TOPOLOGY:
            near = next(iter(similar_keys(cluster.table, gang.required)), None)
            if near is None:
                return Advice("label-nodes", f"Label the nodes with {gang.required}.")
            then = self._trials.with_topology(near)
            text = f"Change its required topology from {gang.required} to {near}{then.clause}."
            return Advice("correct-topology", text, then.node)
        if self.result.code == GROUP_MISSING and gang.kind not in self._ledger.unread:
            groups = self._ledger.objects[gang.kind].values()
            names = [
                g.name for g in groups if isinstance(g, Group) and g.namespace == gang.namespace
            ]
            near = corrected(gang.name, names)
            text = f"Create the PodGroup {gang.name} in the namespace {gang.namespace}"
            return Advice("create-group", text + f", or name {near} in the pods" * bool(near) + ".")
        members = gang.counted + len(self.placer.waiting)
        if (
            self.result.code == INCOMPLETE
            and members < gang.minimum
            and not self.placer.gated_count
        ):
            text = (
                f"If no more members are on their way, have its workload run {gang.minimum:,} at "
                f"once, or lower the gang's minimum to {members:,}."
            )
            return Advice("add-members", text)
        return None


def placed_summary(attempt: GangAttempt) -> GangSummary:
    """For a member that was placed with its gang."""
    where = f" in {domain_text(tuple(attempt.domain.items()))}" * bool(attempt.domain)
    beside = f", beside {attempt.counted:,} placed before" * bool(attempt.counted)
    text = (
        f"Gang {attempt.name} needs {counted(attempt.minimum, 'member')}: "
        f"{attempt.fit:,} {'was' if attempt.fit == 1 else 'were'} placed at once{where}{beside}."
    )
    domains = (DomainRoom(attempt.domain, attempt.fit),) if attempt.domain else ()
    counts = (attempt.minimum, attempt.members, attempt.counted, attempt.fit)
    return GangSummary(text, attempt.name, *counts, domains=domains)


def without_members(group: Group) -> tuple[Diagnosis, Advice | None]:
    text = f"0 of the {counted(group.minimum, 'member')} of the gang {group.name} exist"
    diagnosis = Diagnosis(INCOMPLETE, text, {"gang": group.name})
    if not isinstance(group, VolcanoPodGroup) or group.phase not in ("", "Pending"):
        return diagnosis, None
    remedy = (
        "Some operators create no pod until the PodGroup's phase is Inqueue. If Volcano does not "
        "run here, start Berth's binder with --volcano-status."
    )
    return diagnosis, Advice("write-status", remedy)


def _queue_note(group: Group | None) -> str:
    if isinstance(group, VolcanoPodGroup) and group.queue not in ("", "default"):
        return f" Berth does not enforce its Volcano queue, {group.queue}."
    return ""
