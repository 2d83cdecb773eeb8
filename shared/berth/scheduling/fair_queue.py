"""Chooses which ready pod to try next, and shares the core's time between namespaces.

The highest priority goes first, then the earliest arrival. As in API Priority and Fairness, pods
are grouped into *flows*: one namespace's pods that need one type of `Work`. Three rules keep a
flow from holding up the others:

- Work that keeps failing gets a share of the core's time, per namespace and in total. A flow that
  has used its share is throttled. Early retries decide who gets room that was just freed, so there
  a pod is throttled only by the work of its own and higher priorities.
- A namespace with too many Bindings outstanding is *backlogged*, and waits. Lower priorities wait
  behind it so that they do not take its room, but only while its Bindings are being answered.
- A flow that has not been served for two seconds is *starved*, and is boosted ahead of the order,
  at a limited rate.

Time comes in as an argument, in seconds.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Work = Literal["new", "retry", "early", "search", "repeated search"]
"""A first attempt; a retry after the backoff, or before it ends; a deferred search for victims."""

_STARVED_SECONDS = 2
# A backlogged flow that has not moved for this long no longer holds back lower priorities.
_STALLED_SECONDS = 0.5
# A search for victims blocks the core, so a new pod's decision gets this long to reach the log.
_SEARCH_DELAY_SECONDS = 0.15
# With `_BOOST_RATE`, this lets at most 50 pods a second be boosted.
_BOOST_SECONDS_MIN = 0.005


class _Rate(NamedTuple):
    fraction: float
    burst_seconds: float
    """How much work may come at once after a quiet spell."""
    throttle_seconds_max: float


_ONE_NAMESPACE, _ALL_NAMESPACES = _Rate(0.25, 0.5, 10), _Rate(0.5, 1.5, 1)
_RATES: dict[Work, tuple[_Rate, _Rate]] = {
    "retry": (_ONE_NAMESPACE, _ALL_NAMESPACES),
    "early": (_Rate(0.1, 0.2, 10), _Rate(0.25, 0.5, 1)),
    "search": (_ONE_NAMESPACE, _ALL_NAMESPACES),
    "repeated search": (_ONE_NAMESPACE, _ALL_NAMESPACES),
}
# An idle core runs a first search at once. Its share only decides whether it is deferred.
_NEVER_THROTTLED = ("new", "search")
_SEARCHES: tuple[Work, ...] = ("search", "repeated search")
_BOOST_RATE = _Rate(0.25, 0.05, 1)


@dataclass(slots=True)
class _TokenBucket:
    """The tokens are seconds of the core's time."""

    rate: _Rate
    ready_at: float = -math.inf
    """Until this time the bucket is empty, and its work is throttled."""

    def spend(self, seconds: float, now: float) -> None:
        fraction, burst_seconds, throttle_seconds_max = self.rate
        began = max(self.ready_at, now - burst_seconds / fraction)
        self.ready_at = min(began + seconds / fraction, now + throttle_seconds_max)

    def is_full(self, now: float) -> bool:
        return self.ready_at <= now - self.rate.burst_seconds / self.rate.fraction


class _TimeShare:
    """A bucket for each priority, charged for the work of that priority and all higher ones."""

    def __init__(self, rate: _Rate) -> None:
        self._rate = rate
        self._by_priority: dict[int, _TokenBucket] = {}

    def ready_at(self, priority: int) -> float:
        shares = self._by_priority.items()
        return max((share.ready_at for p, share in shares if p >= priority), default=-math.inf)

    def spend(self, priority: int, seconds: float, now: float) -> None:
        if priority not in self._by_priority:
            self._by_priority[priority] = _TokenBucket(self._rate, self.ready_at(priority))
        for other, share in self._by_priority.items():
            if other <= priority:
                share.spend(seconds, now)

    def is_full(self, now: float) -> bool:
        return all(share.is_full(now) for share in self._by_priority.values())


class Item(NamedTuple):
    """A queued pod. Items compare as tuples, and the smallest goes first."""

    rank: tuple[float, float]
    arrival: int
    uid: str
    work: Work
    namespace: str
    priority: int


@dataclass(slots=True)
class _Flow:
    heap: list[Item] = field(default_factory=list)
    size: int = 0
    served_at: float = -math.inf
    """When it was last served in the normal order, without a boost."""


_FlowKey = tuple[Work, str]


def _rank(work: Work, priority: int) -> tuple[float, float]:
    """Deferred searches go last. Repeated ones go by arrival, whatever their priority."""
    match work:
        case "search":
            return math.inf, -priority
        case "repeated search":
            return math.inf, math.inf
    return -priority, work == "early"


def _level(work: Work, priority: int) -> int:
    """Only early retries have a share for each priority."""
    return priority if work == "early" else 0


class FairQueue:
    def __init__(self) -> None:
        self._arrivals = itertools.count()
        self._current: dict[tuple[Work, str], Item] = {}
        """By work and UID. A heap entry that is not here is stale, and is dropped when reached."""
        self._flows: dict[_FlowKey, _Flow] = {}
        self._heaps: dict[Work, list[Item]] = {}
        """Each pod is here as well as in its flow, so that a choice need not visit every flow."""
        self._blocked: dict[_FlowKey, None] = {}
        """Flows found throttled or backlogged. Their pods leave `_heaps`, so each is checked."""
        self._flow_shares: dict[_FlowKey, _TimeShare] = {}
        self._total_shares = {work: _TimeShare(rates[1]) for work, rates in _RATES.items()}
        self._busy_seconds = 0.0
        """A clock that gains at most a second between pods, so an outage starves no flow."""
        self._asked_at, self._last_taken_at = -math.inf, math.inf
        self._waiting_since: dict[_FlowKey, float] = {}
        """In `_busy_seconds`, oldest first."""
        self._starved: dict[_FlowKey, None] = {}
        self._boost = _TokenBucket(_BOOST_RATE)
        self._was_boosted = False
        self._no_search_until = -math.inf

    def add(self, work: Work, uid: str, namespace: str, priority: int) -> None:
        """A pod that is already queued for this work keeps its place."""
        if (work, uid) in self._current:
            return
        item = Item(_rank(work, priority), next(self._arrivals), uid, work, namespace, priority)
        self._current[work, uid] = item
        if (flow := self._flows.get((work, namespace))) is None:
            flow = self._flows[work, namespace] = _Flow()
            self._start_waiting((work, namespace))
        flow.size += 1
        self._push(flow.heap, item, flow.size)
        self._push(self._heaps.setdefault(work, []), item, len(self._current))

    def has(self, work: Work, uid: str) -> bool:
        return (work, uid) in self._current

    def remove(self, work: Work, uid: str) -> None:
        if item := self._current.pop((work, uid), None):
            key = (work, item.namespace)
            self._flows[key].size -= 1
            if not self._flows[key].size:
                for flows in (self._flows, self._blocked, self._waiting_since, self._starved):
                    flows.pop(key, None)

    def take(self, now: float, is_backlogged: Callable[[str], bool]) -> Item | None:
        """`is_backlogged` says whether a namespace must wait for the binder."""
        self._asked_at = now
        item = self._next_starved(now, is_backlogged)
        self._was_boosted = item is not None
        if item is None and (item := self._next_in_order(now, is_backlogged)):
            self._flows[item.work, item.namespace].served_at = now
            self._start_waiting((item.work, item.namespace))
        if item:
            self.remove(item.work, item.uid)
            self._busy_seconds += min(max(now - self._last_taken_at, 0), 1)
            self._last_taken_at = now
            if item.work == "new":
                self._no_search_until = now + _SEARCH_DELAY_SECONDS
        return item

    def account(self, seconds: float, now: float) -> None:
        """Records how long the pod last taken used the core."""
        if self._was_boosted:
            self._boost.spend(max(seconds, _BOOST_SECONDS_MIN), now)

    def charge(self, work: Work, namespace: str, priority: int, seconds: float, now: float) -> None:
        if work in _RATES:
            own = self._flow_shares.setdefault((work, namespace), _TimeShare(_RATES[work][0]))
            for shares in (own, self._total_shares[work]):
                shares.spend(_level(work, priority), seconds, now)

    def throttled_until(self, work: Work, namespace: str, priority: int) -> float:
        both = (self._flow_shares.get((work, namespace)), self._total_shares[work])
        return max(shares.ready_at(_level(work, priority)) for shares in both if shares)

    def next_due(self) -> float | None:
        """After `take` returned None: when to call it again, if nothing else happens."""
        times = [self._boost.ready_at] if self._starved else []
        if any(self._head(self._heaps.get(work, [])) for work in _SEARCHES) or self._blocked:
            times.append(self._no_search_until)
        flows = [self._flows[key] for key in self._blocked]
        for heap in (*self._heaps.values(), *(flow.heap for flow in flows)):
            if head := self._head(heap):
                times += [self._all_ready_at(head), self._ready_at(head)]
        times += [flow.served_at + _STALLED_SECONDS for flow in flows]
        return min((time for time in times if time > self._asked_at), default=None)

    def forget_idle_shares(self, now: float) -> None:
        shares = self._flow_shares.items()
        self._flow_shares = {key: share for key, share in shares if not share.is_full(now)}

    def _next_in_order(self, now: float, is_backlogged: Callable[[str], bool]) -> Item | None:
        heads: list[Item] = []
        for work, heap in self._heaps.items():
            while (head := self._head(heap)) and self._all_ready_at(head) <= now:
                if self._is_eligible(head, now, is_backlogged):
                    heads.append(head)
                    break
                self._blocked[work, heapq.heappop(heap).namespace] = None
        rank_max = math.inf
        for key in self._blocked:
            flow = self._flows[key]
            head = self._head(flow.heap)
            assert head is not None
            if self._is_eligible(head, now, is_backlogged):
                heads.append(head)
            elif self._ready_at(head) <= now < flow.served_at + _STALLED_SECONDS:
                rank_max = min(rank_max, head.rank[0])
        first = min(heads, default=None)
        if first and first.work in _SEARCHES and now < self._no_search_until:
            return None
        return first if first and first.rank[0] <= rank_max else None

    def _next_starved(self, now: float, is_backlogged: Callable[[str], bool]) -> Item | None:
        while self._waiting_since:
            key, since = next(iter(self._waiting_since.items()))
            if self._busy_seconds - since < _STARVED_SECONDS:
                break
            del self._waiting_since[key]
            self._starved[key] = None
        if not self._starved or self._boost.ready_at > now:
            return None
        for key in self._starved:
            head = self._head(self._flows[key].heap)
            if head and self._is_eligible(head, now, is_backlogged):
                self._starved[key] = self._starved.pop(key)  # Round-robin.
                return head
        self._boost.spend(_BOOST_SECONDS_MIN, now)  # This scan took time too.
        return None

    def _start_waiting(self, key: _FlowKey) -> None:
        self._starved.pop(key, None)
        self._waiting_since.pop(key, None)
        if key[0] != "early":  # Such a pod becomes a retry when its backoff ends.
            self._waiting_since[key] = self._busy_seconds

    def _is_eligible(self, item: Item, now: float, is_backlogged: Callable[[str], bool]) -> bool:
        return self._ready_at(item) <= now and not is_backlogged(item.namespace)

    def _ready_at(self, item: Item) -> float:
        if item.work in _NEVER_THROTTLED:
            return -math.inf
        return self.throttled_until(item.work, item.namespace, item.priority)

    def _all_ready_at(self, item: Item) -> float:
        """By the share of all namespaces, which also throttles every pod behind this one."""
        if item.work in _NEVER_THROTTLED:
            return -math.inf
        return self._total_shares[item.work].ready_at(_level(item.work, item.priority))

    def _push(self, heap: list[Item], item: Item, current_count: int) -> None:
        heapq.heappush(heap, item)
        if len(heap) > 2 * current_count + 64:
            heap[:] = sorted(filter(self._is_current, heap))

    def _head(self, heap: list[Item]) -> Item | None:
        while heap and not self._is_current(heap[0]):
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _is_current(self, item: Item) -> bool:
        return self._current.get((item.work, item.uid)) is item
