"""One attempt to start a gang: count its members, place them, or else make room for them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, repeat

import numpy as np
from msgspec.structs import replace

from berth.engine.filtering import held_back
from berth.engine.gangs.domains import Domain, Level, Topology, domain_text
from berth.engine.gangs.eviction import Clearance, EvictionSearch
from berth.engine.gangs.gang import (
    INCOMPLETE,
    MIN_RESOURCES,
    NO_FIT,
    PREEMPTING,
    UNSUPPORTED,
    Gang,
    Goal,
    Hold,
    task_of,
)
from berth.engine.gangs.search import Search
from berth.engine.gangs.shapes import Shape, shapes_of
from berth.engine.gangs.slots import Slots
from berth.engine.gangs.trial import Placed, Trial
from berth.engine.pipeline import Pipeline
from berth.engine.plugins.devices.claims import served_resources
from berth.engine.plugins.gang_scheduling import GangSchedulingArgs
from berth.engine.state.changes import Change
from berth.engine.state.resources import ResourceIndex, room_past_preemption
from berth.model.decision import Deallocation
from berth.model.eviction import is_node_agent
from berth.model.extender import ExtenderReply
from berth.model.pod import Pod
from berth.model.quantity import duration_seconds
from berth.words import amount, counted

WEIGHT_MAX = 10_000
"""Of the waiting members together, by `filter_weight`. An ordinary pod weighs 1."""
HOLDING, BEHIND = "holding", "behind"
SEARCH_LIMITED = "the search reached its limit, so a placement may exist"

_ANY_PRIORITY = 2**31
_ROOM_CHANGES = (
    *(Change.NODE_ADDED, Change.NODE_ALLOCATABLE, Change.NODE_LABELS, Change.NODE_TAINTS),
    *(Change.NODE_REMOVED, Change.POD_REMOVED, Change.POD_RESIZED, Change.CONFIG),
)
_ROOM = Change(sum(change.value for change in _ROOM_CHANGES))


@dataclass(slots=True)
class GangResult:
    code: str = ""
    """Why the gang does not start. Empty if it does."""
    text: str = ""
    """A clause that can follow "The gang cannot start: "."""
    domain: Domain = ()
    placed: list[Placed] = field(default_factory=list)
    """If it does not start: the members that fit in `domain`, which is the best."""
    left_out: Pod | None = None
    """The first member that does not fit beside those. The next three are about it."""
    summary: str = ""
    reasons: dict[str, int] = field(default_factory=dict)
    deallocation: Deallocation | None = None
    room: Clearance | None = None
    """The nodes to which members are nominated, and any new victims."""
    no_preemption: str = ""
    starvation: str = ""
    is_limited: bool = False
    wakes_on: Change = Change.CONFIG
    searched: bool = False
    """Whether it searched for victims, or would have if it had been allowed to."""
    retry_at: datetime | None = None
    """When the result may change with no event."""


class GangPlacer:
    """Make one for each attempt. Only `decide` leaves the cluster as it was by itself."""

    def __init__(self, gang: Gang, pipeline: Pipeline, top: int | None) -> None:
        assert pipeline.gangs is not None
        self.gang, self._pipeline, self._top = gang, pipeline, top
        self._cluster, self._table = gang.cluster, gang.cluster.table
        self._args: GangSchedulingArgs = pipeline.gangs.args
        waiting, priority = gang.waiting(), gang.priority
        self.waiting = [
            pod if pod.priority == priority else replace(pod, priority=priority)
            for pod in waiting
            if held_back(pod, pipeline) is None
        ]
        """The members that are tried. Each has its gang's priority."""
        self.gated_count = len(waiting) - len(self.waiting)
        self._is_holding = False
        self.replies: Mapping[str, list[ExtenderReply]] = {}
        """By UID. The caller sets it, if it has asked the extenders."""

    @cached_property
    def hold(self) -> Hold | None:
        """Why no node need be tried."""
        gang = self.gang
        if hold := gang.hold or self._incomplete() or gang.missing_label():
            return hold
        if sum(shape.weight * len(shape.pods) for shape in self.shapes) > WEIGHT_MAX:
            limit = f"the limit is {WEIGHT_MAX:,} ordinary pods, or fewer that have many rules"
            return Hold(UNSUPPORTED, f"it has too many waiting members to try at once; {limit}")
        return None

    @cached_property
    def shapes(self) -> list[Shape]:
        return shapes_of(self.waiting, self._pipeline, self._cluster)

    @cached_property
    def trial(self) -> Trial:
        return Trial(self._pipeline, self._cluster, self.replies, self._top)

    @cached_property
    def slots(self) -> Slots:
        return Slots(self.shapes, self._pipeline, self._cluster)

    @cached_property
    def search(self) -> Search:
        return Search(self.trial, self.shapes, self.slots)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.gang, self._args.topology_levels)

    def decide(self, *, preempt: bool, search_for_victims: bool = True) -> GangResult:
        """Without `search_for_victims`, a result that says `searched` is not final."""
        if self.hold:
            wakes_on = Change.CONFIG | Change.NODE_ADDED | Change.NODE_LABELS
            return GangResult(*self.hold, wakes_on=wakes_on)
        with self._cluster.transaction():
            nominated = self.drop_nominations()
            if lacking := self._lacking_resources():
                return GangResult(MIN_RESOURCES, lacking, wakes_on=_ROOM)
            result = self._on_nominated_nodes(nominated) or self._place() or self._refusal()
            if result.code and preempt:
                self._preempt(result, nominated, search_for_victims)
            if result.code and preempt and not result.room and self._args.hold_room_after:
                self._hold_room(result, nominated, search_for_victims)
            return result

    def drop_nominations(self) -> dict[str, int]:
        """So that members do not stand in one another's way. Returns the rows, by UID."""
        nominations, row_of = self._cluster.ledger.nominations, self._table.row_of
        nominees = [pod for pod in self.waiting if pod.uid in nominations]
        rows = {p.uid: row for p in nominees if (row := row_of.get(nominations[p.uid])) is not None}
        last = self._cluster.ledger.standing[nominees[0].uid].gang if nominees else None
        self._is_holding = last is not None and last.starvation == HOLDING
        for pod in nominees:
            self.trial.drop_nomination(pod)
        return rows

    def roomiest(self) -> list[Domain]:
        """The domains of the widest level that it may use, by how many members they could hold."""
        level = self.topology.widest
        holds, codes = self.slots.holds(level), np.flatnonzero(self.topology.allowed(level))
        if len(codes) > 1 and not holds.any():  # Then those that would hold most if emptied.
            holds = Slots(self.shapes, self._pipeline, self._cluster, _ANY_PRIORITY).holds(level)
        return [domain for _, domain in sorted((-holds.item(c), level.domains[c]) for c in codes)]

    def evictions(
        self, below: int, may_evict: Callable[[Pod], bool] = lambda _: True
    ) -> EvictionSearch:
        about = (self.trial, self.shapes, self.slots, self.topology, self.gang.goal)
        return EvictionSearch(*about, below, may_evict)

    def _incomplete(self) -> Hold | None:
        gang = self.gang
        if gang.goal.is_met_by(self.waiting):
            return None
        exist, minimum = gang.counted + len(self.waiting), max(gang.minimum, 1)
        text = f"{exist:,} of {counted(minimum, 'member')} exist{'s' * (exist == 1)}"
        for task, need in gang.goal.tasks.items() if exist >= minimum else ():
            if (have := sum(task_of(pod) == task for pod in self.waiting)) < need:
                wanted = counted(need + gang.counted_by_task[task], "member")
                text = f"{have + gang.counted_by_task[task]:,} of {wanted} of its task {task} exist"
        if gated := self.gated_count:
            text += f", not counting {gated:,} that a gate or a missing ResourceClaim holds back"
        return Hold(INCOMPLETE, text)

    def _may_preempt(self) -> bool:
        group = self.gang.group
        allowed = all(pod.may_preempt for pod in self.waiting) and (not group or group.may_preempt)
        return allowed and self._pipeline.preemption is not None

    def _lacking_resources(self) -> str:
        """As in scheduler-plugins, this sums over all nodes and reserves nothing."""
        gang, table = self.gang, self._table
        wanted = gang.group.min_resources if gang.group and not gang.counted else {}
        for name, least in wanted.items():
            room = table.index(ResourceIndex).columns(name).exact_free.astype(np.float64)
            if self._may_preempt():
                room = room_past_preemption(table, gang.priority, name)
            free = int(np.maximum(room, 0)[table.present].clip(max=2**62).astype(object).sum())
            if free < least and name not in served_resources(self._cluster):
                asks = f"its minResources ask for {amount(name, least, up=True)} {name}"
                return f"{asks}, and all nodes together have {amount(name, free)} to give"
        return ""

    def _domain_of(self, rows: Mapping[str, int]) -> Domain | None:
        level = self.topology.widest
        code = level.codes.item(rows[min(rows)]) if rows else 0
        return level.domains[code] if self.topology.allowed(level)[code] else None

    def _on_nominated_nodes(self, rows: Mapping[str, int]) -> GangResult | None:
        domain, goal = self._domain_of(rows) if rows else None, self.gang.goal
        if domain is None or not (arranged := self.search.on_rows(rows, domain, goal)):
            return None
        placed = self.search.confirm(arranged, domain, goal)
        return GangResult(domain=domain, placed=placed) if placed else None

    def _place(self) -> GangResult | None:
        main = self.slots.main_shapes
        slots, count = self.slots.by_row(main[0]), sum(len(shape.pods) for shape in main)
        for domain, goal in self._choices():
            shares = self.topology.share_out(domain, slots, count)
            parts = chain.from_iterable(repeat(part, number) for part, number in shares)
            if placed := self.search.place(domain, goal, parts):
                return GangResult(domain=domain, placed=placed)
        return None

    def _choices(self) -> Iterator[tuple[Domain, Goal]]:
        """The tightest domain that holds all, level by level, and then the one that holds most."""
        topology, need = self.topology, self.gang.goal
        everyone, widest = Goal(len(self.waiting), need.tasks), topology.widest
        for level in topology.narrower():
            yield from zip(self._tightest(level, everyone), repeat(everyone), strict=False)
        has_choice = np.count_nonzero(topology.allowed(widest)) > 1
        if has_choice or everyone == need:
            yield from zip(self._tightest(widest, everyone), repeat(everyone), strict=False)
        if everyone != need:
            holds = dict(zip(widest.domains[1:], self.slots.holds(widest)[1:], strict=True))
            able = (each for each in self.roomiest() if holds[each] >= need.total)
            yield from zip(able, repeat(need), strict=False)

    def _tightest(self, level: Level, goal: Goal) -> list[Domain]:
        able = self.topology.allowed(level) & (self.slots.holds(level) >= goal.total)
        codes = np.flatnonzero(able).tolist()
        tightness = self.slots.tightness(level) if len(codes) > 1 else dict.fromkeys(codes, ())
        return [domain for _, domain in sorted((tightness[c], level.domains[c]) for c in codes)]

    def _refusal(self) -> GangResult:
        gang, search, goal = self.gang, self.search, self.gang.goal
        fixed = ((gang.required, gang.fixed_domain() or ""),) if gang.required else ()
        tried = search.nearest[0][: len(fixed)] if search.nearest else None
        domains = [*dict.fromkeys(d for d in (*self.roomiest()[:1], tried) if d is not None)]
        found = [(search.as_many_as_fit(each, goal), each) for each in domains or [fixed]]
        placed, domain = max(found, key=lambda each: len(each[0]))
        left_out = search.first_left_out(placed, goal)
        if goal.is_met_by([each.pod for each in placed]):  # The bound had ended the search early.
            if confirmed := search.confirm(placed, domain, goal):
                return GangResult(domain=domain, placed=confirmed)
            placed, left_out, search.is_limited = placed[:-1], placed[-1].pod, True
        assert left_out is not None
        result = GangResult(NO_FIT, self._shortfall(len(placed), domain), domain, placed, left_out)
        with self._cluster.transaction() as transaction:
            for each in placed:
                self.trial.take(transaction, each)
            verdicts = self.trial.verdicts(left_out, domain)
            if self._pipeline.devices and self._pipeline.deallocates:
                about = (left_out, self._cluster, verdicts.rejections)
                result.deallocation = self._pipeline.devices.deallocation(*about)
        result.reasons = verdicts.reasons()
        result.summary, result.is_limited = verdicts.summary(result.reasons), search.is_limited
        result.wakes_on = _ROOM | self.slots.wakes_on | search.wakes_on | verdicts.wakes_on
        if any(shape.first.resource_claims for shape in self.shapes) or served_resources(
            self._cluster
        ):
            result.wakes_on |= Change.DEVICES
        needs_others = (s.gains_from_others or _has_affinity(s.first) for s in self.shapes)
        if not (self.replies or any(needs_others)):
            result.wakes_on &= ~Change.POD_PLACED  # Anti-affinity names it, but cannot gain by it.
        return result

    def _shortfall(self, fit: int, domain: Domain) -> str:
        gang, need = self.gang, self.gang.goal.total
        text = f"it needs {counted(need, 'more member' if gang.counted else 'member')}"
        if fit >= need:
            text += ", with each task's minimum among them"
        where = ""
        if domain and gang.rows:
            where = f" in {domain_text(domain)}, where its placed members are"
        elif domain:
            text += f" in one {gang.required.rpartition('/')[2]}"
            where = f" in the best one ({domain[0][1]})" if fit else " in any"
        return f"{text}, and {f'{fit:,}' if fit else 'none'} fit{'s' * (fit < 2)}{where}"

    def _preempt(self, result: GangResult, nominated: dict[str, int], may_search: bool) -> None:
        ledger, config = self._cluster.ledger, self._cluster.ledger.config
        vetoing = (
            {each.url_prefix for each in config.extenders if each.preempt_verb} if config else {}
        )
        if not self._may_preempt():
            result.no_preemption = "not eligible due to preemptionPolicy=Never" * bool(
                self._pipeline.preemption
            )
            return
        if any(reply.extender in vetoing for each in self.replies.values() for reply in each):
            result.no_preemption = "not tried, as an extender's preempt verb cannot judge a gang"
            return
        leaving = [ledger.pods[uid] for uid in ledger.victims] if nominated else []
        leaving = [pod for pod in leaving if pod.priority < self.gang.priority]
        result.room = self._still_holds(nominated, leaving) if leaving else None
        if result.room is None:
            search = self.evictions(self.gang.priority)
            result.searched = search.could_help()
            result.room = search.cheapest() if result.searched and may_search else None
            result.no_preemption = (
                f"no victims were found, but {SEARCH_LIMITED}"
                if search.is_limited
                else "evicting pods of lower priority would not make enough room"
            )
        if result.room:
            victims = [pod for pod in result.room.victims if pod.uid not in ledger.victims]
            # While one victim cannot be deleted, each retry would evict the others for nothing.
            victims = [pod for pod in victims if pod.uid in ledger.refused_victims] or victims
            result.room = result.room._replace(victims=victims)
            result.code, result.no_preemption = PREEMPTING, ""

    def _still_holds(self, rows: dict[str, int], without: list[Pod]) -> Clearance | None:
        """The nominations as they are, if the members would fit there once those pods are gone."""
        if (domain := self._domain_of(rows)) is None:
            return None
        with self._cluster.transaction() as transaction:
            for pod in without:
                transaction.unplace(pod.uid)
            placed = self.search.on_rows(rows, domain, self.gang.goal)
        return Clearance(domain, placed, []) if placed else None

    def _hold_room(self, result: GangResult, nominated: dict[str, int], may_search: bool) -> None:
        """Nominations with no victims: room that is freed there goes to no pod of this priority."""
        now, since = self._cluster.now, _complete_since(self.waiting, self.gang.goal.total)
        due = (since or now) + timedelta(seconds=duration_seconds(self._args.hold_room_after) or 0)
        if since is None or now < due:
            result.retry_at = since and due
            return
        if self._is_behind(since):
            result.starvation, result.retry_at = BEHIND, now + timedelta(seconds=10)
            return
        others = (pod for row in {*nominated.values()} for pod in self._table.pods_on[row].values())
        result.room = self._still_holds(nominated, [pod for pod in others if _ends(pod)])
        if result.room is None:
            search = self.evictions(_ANY_PRIORITY, may_evict=_ends)
            if search.could_help():
                result.searched = True
                result.room = search.cheapest() if may_search else None
        if result.room:
            result.room, result.starvation = result.room._replace(victims=[]), HOLDING

    def _is_behind(self, since: datetime) -> bool:
        """Only one gang holds room at a time, or two could each hold what the other needs."""
        own, standing = self.gang, self._cluster.ledger.standing
        for key, members in self._cluster.gangs.by_key.items():
            decided = (standing.get(uid) for uid in members.pods if members.unbound)
            starved = next((d for d in decided if d and d.gang and d.gang.starvation), None)
            if key == own.key or starved is None or starved.gang is None:
                continue
            other = Gang(self._cluster, members.pods[starved.pod.uid])
            if other.priority != own.priority:
                if other.priority > own.priority:
                    return True
            elif not self._is_holding:
                began = _complete_since(other.waiting(), other.goal.total) or since
                if starved.gang.starvation == HOLDING or (began, key) < (since, own.key):
                    return True
        return False


def _has_affinity(pod: Pod) -> bool:
    return bool(pod.pod_affinity and pod.pod_affinity.near)


def _ends(pod: Pod) -> bool:
    return not is_node_agent(pod)


def _complete_since(waiting: list[Pod], need: int) -> datetime | None:
    times = sorted(pod.created for pod in waiting if pod.created)
    return times[need - 1] if 0 < need <= len(times) else None
