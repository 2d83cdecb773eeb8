"""Searches for the most nodes that can go together.

A set of nodes passes if, with all of them cordoned, every pod finds a node in each of several
rehearsals: with the nodes drained all at once, one at a time, and one at a time with each node's
pods shuffled. So a plan does not rest on one lucky order.

The first guess comes from requests alone. Nodes are added to it while their pods find room, and
then given back until it passes. If few sets are larger, each of them is tried too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from berth.capacity.groups import group_of, is_closed
from berth.capacity.holds import Holds, must_move
from berth.capacity.rehearsal import Arrange, Rehearsal, largest_first, shuffled
from berth.capacity.trials import Progress, Search
from berth.engine.state.resources import taken_by
from berth.model.eviction import is_node_agent
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY, PODS

# Decisions for improving a plan that passes.
_IMPROVING_STEPS = 20_000
_SETS_LISTED_MAX = 20_000
# Decisions for the shuffled rehearsals of one check.
_SHUFFLING_STEPS = 6000
_SHUFFLES_MAX = 48
_NODES_PER_SPARE = 40
_SLOTS = 2
"""Where a node's sums have the number of pods."""
# A plan that has failed is shrunk by this share more each time, so that a large one settles soon.
_MARGIN = 0.004
_ROUNDING = 1e-9

Moves = list[tuple[Pod, str, str]]
"""Each pod with the node that it leaves, and the one that it gets."""


class Needed(NamedTuple):
    """Why a node was given back."""

    pod: Pod
    after_losing: str | None = None


class Found(NamedTuple):
    order: list[str]
    moves: Moves
    best: bool
    at_most: int


class RemoveSearch:
    def __init__(
        self,
        rehearsal: Rehearsal,
        holds: Holds,
        candidates: Sequence[str],
        domains: Mapping[str, Sequence[str]],
        stranded_today: Callable[[str], int],
    ) -> None:
        """The cluster must survive the loss of each of `domains` as well as it does today."""
        self._rehearsal, self._trials = rehearsal, rehearsal.trials
        self._holds, self._domains, self.stranded_today = holds, domains, stranded_today
        self.needed: dict[str, Needed] = {}
        self._last_failure: Needed | None = None
        self.spares: set[str] = set()
        self.crowded: dict[str, Pod] = {}
        """The pod that kept each node out of the first, tightest plan."""
        pods = {name: rehearsal.pods_on(name) for name in rehearsal.nodes}
        moving = {name: list(filter(must_move, each)) for name, each in pods.items()}
        asked = {resource for each in moving.values() for pod in each for resource in pod.requests}
        offered = {resource for node in rehearsal.nodes.values() for resource in node.allocatable}
        resources = [CPU, MEMORY, PODS, *sorted((asked & offered) - {CPU, MEMORY, PODS})]
        self._load, self._room = {}, {}
        for name, node in rehearsal.nodes.items():
            agents = list(filter(is_node_agent, pods[name]))
            load = self._load[name] = _sums(moving[name], resources)
            room = [node.allocatable.get(each, 0) for each in resources] - _sums(agents, resources)
            # A node that is closed or overfilled still holds the pods that it has.
            self._room[name] = load if is_closed(node) else np.maximum(room, load)
        self._slack = sum(
            (self._room[name] - self._load[name] for name in pods), np.zeros(len(resources))
        )
        scale = np.maximum(sum(self._room.values(), np.zeros(len(resources)))[:2], 1)

        def preference(name: str) -> tuple[float, float, str]:
            size, load = (
                float((each[name][:2] / scale).sum()) for each in (self._room, self._load)
            )
            # Machines of one type differ by a little memory, which should not decide.
            return float(f"{size:.1e}"), load, name

        self._candidates = sorted(candidates, key=preference)
        self._largest_pod = {
            name: max(
                (float((_sums([p], resources[:2]) / scale).sum()) for p in moving[name]),
                default=np.inf,
            )
            for name in candidates
        }

    def search(self) -> Search[Found]:
        with self._trials.tentatively() as kept:
            chosen, _ = yield from self._drain_in_order(self._in_order(self._guess()), kept)
            chosen = yield from self._extend(chosen, kept)
        order, moves = yield from self._settle(self._with_margin(chosen))
        found = Found(order, moves, False, self._at_most())
        if self.spares:
            return found
        steps_max = self._trials.steps + _IMPROVING_STEPS
        found = yield from self._one_more(found, steps_max)
        sizes = range(found.at_most, len(found.order), -1)
        if sum(comb(len(self._candidates), size) for size in sizes) > _SETS_LISTED_MAX:
            return found
        sets = (each for size in sizes for each in combinations(self._candidates, size))
        for names in filter(self._may_go, sets):
            if self._trials.steps >= steps_max:
                return found
            given_back, moves = yield from self._check(order := self._in_order(names))
            if not given_back:
                # No further node passes now, but this finds out why for each of them.
                found = Found(order, moves, True, found.at_most)
                return (yield from self._one_more(found, self._trials.steps + _IMPROVING_STEPS))
        return found._replace(best=True)

    def _settle(self, chosen: list[str]) -> Search[tuple[list[str], Moves]]:
        """Gives nodes back until the rest pass, as no nodes at all do."""
        failures = 0
        while True:
            given_back, moves = yield from self._check(order := self._in_order(chosen), repair=True)
            if not given_back:
                return order, moves
            chosen = [name for name in self._candidates if name in order and name not in given_back]
            for _ in range(int(len(chosen) * min(_MARGIN * failures, 1))):
                self.spares.add(chosen.pop())
            failures += 1

    def _one_more(self, found: Found, steps_max: int) -> Search[Found]:
        """Tries each other node on top of the plan."""
        for name in self._candidates:
            larger = [*found.order, name]
            if name not in found.order and self._trials.steps < steps_max and self._may_go(larger):
                given_back, moves = yield from self._check(order := self._in_order(larger))
                if not given_back:
                    found = found._replace(order=order, moves=moves)
                elif self._last_failure:
                    self.needed[name] = self._last_failure
        return found

    def _with_margin(self, chosen: list[str]) -> list[str]:
        """A large plan cannot be shuffled often enough to trust a tight fit, so it keeps spares."""
        by_pool = defaultdict[tuple[str, str], list[str]](list)
        for name in self._candidates:
            if name in chosen and self._load[name][_SLOTS]:
                by_pool[group_of(self._rehearsal.nodes[name])].append(name)
        for names in by_pool.values():
            self.spares.update(names[len(names) - len(names) // _NODES_PER_SPARE :])
        return [name for name in chosen if name not in self.spares]

    def _may_go(self, names: Sequence[str]) -> bool:
        lost = sum((self._room[name] for name in names), np.zeros(len(self._slack)))
        return bool((lost * (1 - _ROUNDING) <= self._slack).all())

    def _at_most(self) -> int:
        if not self._candidates:
            return 0
        lost = np.sort([self._room[name] for name in self._candidates], axis=0).cumsum(axis=0)
        return int((lost * (1 - _ROUNDING) <= self._slack).all(axis=1).sum())

    def _guess(self) -> Iterator[str]:
        """As many as each pool could spare, if its pods stayed in the pool and packed perfectly."""
        pools = {name: group_of(node) for name, node in self._rehearsal.nodes.items()}
        slack = defaultdict[tuple[str, str], np.typing.NDArray[np.float64]](lambda: 0 * self._slack)
        for name, pool in pools.items():
            slack[pool] += self._room[name] - self._load[name]
        for name in self._candidates:
            if (self._room[name] <= slack[pools[name]]).all():
                slack[pools[name]] -= self._room[name]
                yield name

    def _in_order(self, names: Iterable[str]) -> list[str]:
        """Empty nodes first. Then those with the largest pods, while there is most room."""
        return sorted(names, key=lambda name: (-self._largest_pod[name], name))

    def _drain_in_order(
        self, order: list[str], kept: ExitStack, arrange: Arrange = list, *, repair: bool = True
    ) -> Search[tuple[list[str], Moves]]:
        """Gives the nodes that were emptied. One that cannot be is uncordoned."""
        self._rehearsal.cordon(order)
        emptied, moves = [], Moves()
        for done, name in enumerate(order):
            yield Progress(done, len(order), "nodes of a plan checked")
            moved, stranded = self._rehearsal.drain(name, kept, arrange)
            if not stranded:
                emptied.append(name)
                moves += ((pod, name, node) for pod, node in moved)
            elif repair:
                self.needed[name] = Needed(stranded[0])
                self._rehearsal.uncordon(name)
            else:
                self._last_failure = Needed(stranded[0])
                break
        return emptied, moves

    def _extend(self, chosen: list[str], kept: ExitStack) -> Search[list[str]]:
        for done, name in enumerate(self._candidates):
            yield Progress(done, len(self._candidates), "nodes tried")
            if name in chosen:
                continue
            if stranded := self._rehearsal.drain(name, kept, largest_first).stranded:
                self.crowded[name] = stranded[0]
            else:
                chosen.append(name)
        return chosen

    def _check(self, order: list[str], *, repair: bool = False) -> Search[tuple[list[str], Moves]]:
        """Gives the nodes that must be given back: none if it passes, and any without `repair`."""
        rehearsal = self._rehearsal
        for done, name in enumerate(order):
            if self._holds.after(name, order[:done]):
                self._last_failure = None
                return [name], []
        with self._trials.tentatively() as kept:
            if stranded := (yield from rehearsal.drain_together(order)):
                self._last_failure = Needed(stranded[0])
                return (self._give_back(stranded, 0, order, kept) if repair else order), []
        with self._trials.tentatively() as kept:
            emptied, moves = yield from self._drain_in_order(order, kept, repair=repair)
            if len(emptied) == len(order) and (needed := (yield from self._survive(order, repair))):
                return needed, []
        for seed in range(1, min(_SHUFFLES_MAX, _SHUFFLING_STEPS // max(len(moves), 1)) + 1):
            if len(emptied) < len(order) or not moves:
                break
            with self._trials.tentatively() as kept:
                arrange = partial(shuffled, seed)
                emptied, _ = yield from self._drain_in_order(order, kept, arrange, repair=repair)
        return [name for name in order if name not in emptied], moves

    def _survive(self, order: list[str], repair: bool) -> Search[list[str]]:
        removed = dict.fromkeys(order)
        for done, (domain, names) in enumerate(self._domains.items() if order else ()):
            yield Progress(done, len(self._domains), "losses tried")
            with self._trials.tentatively() as kept:
                stranded = self._rehearsal.lose([name for name in names if name not in removed])
                if not stranded or len(stranded) <= (allowed := self.stranded_today(domain)):
                    continue
                if not repair:
                    self._last_failure = Needed(stranded[-1], domain)
                    return order
                others = [name for name in removed if name not in names] or list(removed)
                given_back = self._give_back(stranded, allowed, others, kept, domain)
            for name in given_back:
                self._rehearsal.uncordon(name)
                del removed[name]
            if not removed:
                break
        return [name for name in order if name not in removed]

    def _give_back(
        self,
        stranded: list[Pod],
        allowed: int,
        among: list[str],
        kept: ExitStack,
        domain: str | None = None,
    ) -> list[str]:
        """If no emptied node helps, the moved pods took the room, so the fullest node stays."""
        lost = self._domains[domain] if domain else ()
        restored = self._rehearsal.restore_for(
            stranded, allowed, (n for n in among if n not in lost), kept
        )
        restored = restored or {max(among, key=lambda name: self._load[name][0]): stranded[0]}
        self.needed |= {name: Needed(pod, domain) for name, pod in restored.items()}
        return list(restored)


def _sums(pods: Sequence[Pod], resources: Sequence[str]) -> np.typing.NDArray[np.float64]:
    return np.array([sum(taken_by(pod, name) for pod in pods) for name in resources], float)
