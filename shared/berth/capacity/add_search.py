"""Searches for the cheapest nodes on which the engine places some pods.

A plan is only a count of nodes. The scheduler will place the pods as it likes, and it spreads
them, so a packing that exists is not enough. Every plan is therefore judged by running the engine
on it, with the pods in the order of the queue, in two ways:

    in order    the nodes join one at a time, and then the files' pods come, the largest first
    at once     all the nodes join together, and the files' pods come in the files' order

A greedy pass finds a first plan. It is grown until it passes, and then trimmed. If few plans are
cheaper, each of them is tried too, which proves the best one.

The real order may differ, as pods that were created in one second are queued in any order. So the
plan is also run with the pods shuffled, and the nodes that those runs lack are given as spares.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from berth.capacity.choices import Choices, Counts
from berth.capacity.filling import STEPS_PER_NODE, Filler
from berth.capacity.trials import Progress, Search, Trials, in_any_order
from berth.explain.new_nodes import NodeAdder
from berth.model.pod import Pod


class Way(NamedTuple):
    one_at_a_time: bool
    shuffle: int = 0
    """The seed. With 0, the pods keep their order."""


IN_ORDER, AT_ONCE = Way(one_at_a_time=True), Way(one_at_a_time=False)

# Decisions for each round of trimming, in a small cluster. A larger one's are slower.
_TRIMMING_STEPS = 12_000
_NODES_THAT_DOUBLE_A_STEP = 1000
_GROWTHS_MAX = 40
# A plan that works in any order may cost this much more than one that must be followed in order.
_PREMIUM = 1.25
_GIVING_UP = 3
_SHUFFLES_MAX = 16
_SHUFFLING_STEPS = 1500


class Found(NamedTuple):
    counts: Counts
    best: bool
    in_order: bool
    is_tight: bool = False
    """Whether some shuffled run leaves a pod waiting."""
    with_spares: Counts = ()


class AddSearch:
    def __init__(
        self,
        trials: Trials,
        adder: NodeAdder,
        choices: Choices,
        waiting: Sequence[Pod],
        new: Sequence[Pod],
    ) -> None:
        """`waiting` are in the cluster already, and `new` come once the nodes have."""
        self._trials, self._choices, self._waiting, self._new = trials, choices, waiting, new
        self._filler = Filler(trials, adder, choices, [*waiting, *new])
        self._left_over = 0
        """How many pods no plan was found to place."""
        self._left: dict[tuple[Counts, Way], list[Pod]] = {}
        """The pods that each run left waiting."""

    def search(self) -> Search[Found]:
        found = yield from self._cheapest()
        pods = len(self._waiting) + len(self._new)
        shuffles = max(1, min(_SHUFFLES_MAX, _SHUFFLING_STEPS // max(pods, 1)))
        ways = [AT_ONCE, *(Way(seed % 2 == 0, seed) for seed in range(1, shuffles + 1))]
        if pods < 2 or (yield from self._passes(found.counts, ways)):
            return found._replace(with_spares=found.counts)
        dearest = max((each.cost for each in self._choices.all), default=0)
        cost_max = _GIVING_UP * max(self._choices.cost(found.counts), dearest)
        with_spares, _ = yield from self._grow(found.counts, ways, cost_max)
        return found._replace(is_tight=True, with_spares=with_spares)

    def _cheapest(self) -> Search[Found]:
        none = (0,) * len(self._choices.all)
        with self._trials.tentatively() as kept:
            left = yield from self.run(none, IN_ORDER)
            counts, left = yield from self._filler.cover(none, left, kept)
        self._left_over = len(left)
        counts, self._left_over = yield from self._grow(counts, [IN_ORDER])
        counts = yield from self._place_more(counts)
        counts, best = yield from self._trim(counts, [IN_ORDER])
        cost, ways = self._choices.cost(counts), [AT_ONCE, IN_ORDER]
        safe, left_over = yield from self._grow(counts, ways, _GIVING_UP * cost)
        if left_over > self._left_over:
            return Found(counts, best, in_order=True)
        if safe == counts:
            return Found(counts, best, in_order=False)
        safe, safe_is_best = yield from self._trim(safe, ways)
        if (safe_cost := self._choices.cost(safe)) <= cost:
            return Found(safe, best or safe_is_best, in_order=False)
        if safe_cost <= _PREMIUM * cost:
            return Found(safe, safe_is_best, in_order=False)
        return Found(counts, best, in_order=True)

    def sequence(self, counts: Counts) -> list[tuple[int, int]]:
        """Each node's choice and number, in joining order: by size, with zones taking turns.

        Types with a limit come last, so that they are left to the pods that need them.
        """
        choices = self._choices.all
        in_turn = sorted((each.type for each in choices), key=lambda each: each.limit is not None)
        types = list(dict.fromkeys(each.name for each in in_turn))
        nodes = [(index, number) for index, count in enumerate(counts) for number in range(count)]

        def turn(node: tuple[int, int]) -> tuple[int, float, int]:
            index, number = node
            return types.index(choices[index].type.name), (number + 1) / counts[index], index

        return sorted(nodes, key=turn)

    def run(self, counts: Counts, way: Way) -> Search[list[Pod]]:
        """Call it in a transaction. Gives the pods that are left."""
        waiting, new, nodes = list(self._waiting), list(self._new), self.sequence(counts)
        if way.shuffle:
            waiting, new = in_any_order(waiting, way.shuffle), in_any_order(new, way.shuffle)
        elif way.one_at_a_time:
            new.sort(key=self._filler.largest_first)
        for done, (index, number) in enumerate(nodes):
            yield Progress(done, len(nodes), "nodes of a plan checked")
            name = self._filler.add(index, number, way.shuffle)
            if way.one_at_a_time:
                waiting = self._filler.fill(index, name, waiting)
        if not way.one_at_a_time:
            self._trials.place(waiting)
        self._trials.place(new)
        return self._trials.unplaced([*waiting, *new])

    def _grow(
        self, counts: Counts, ways: Sequence[Way], cost_max: float = math.inf
    ) -> Search[tuple[Counts, int]]:
        """Adds nodes until the plan passes, if it can. Also gives how many pods are then left."""
        for attempts_left in reversed(range(_GROWTHS_MAX)):
            grown = counts
            for way in ways:
                known = self._left.get((counts, way))
                if known is None or len(known) > self._left_over:
                    with self._trials.tentatively() as kept:
                        left = self._left[counts, way] = yield from self.run(counts, way)
                        if len(left) > self._left_over:
                            grown, _ = yield from self._filler.cover(counts, left, kept)
                if grown != counts:
                    break
            if grown == counts or self._choices.cost(grown) > cost_max or not attempts_left:
                break
            counts = grown
        return counts, max(len(self._left.get((counts, way), ())) for way in ways)

    def _passes(self, counts: Counts, ways: Sequence[Way]) -> Search[bool]:
        for way in ways:
            if len((yield from self._left_by(counts, way))) > self._left_over:
                return False
        return True

    def _left_by(self, counts: Counts, way: Way) -> Search[list[Pod]]:
        if (counts, way) not in self._left:
            with self._trials.tentatively():
                self._left[counts, way] = yield from self.run(counts, way)
        return self._left[counts, way]

    def _needy(self, counts: Counts) -> Search[set[int]]:
        """The shapes of the pods that the plan leaves waiting, although some type may hold them."""
        left = yield from self._left_by(counts, IN_ORDER)
        return {self._trials.shape(pod) for pod in left} & self._choices.held

    def _place_more(self, counts: Counts) -> Search[Counts]:
        """The greedy pass can give a scarce node to the wrong pod, or one too small for a pair."""
        steps_max = self._trials.steps + self._steps_allowed()
        others = self._wider(counts)
        while (yield from self._needy(counts)) and self._trials.steps < steps_max:
            if (other := next(others, None)) is None:
                break
            if len(left := (yield from self._left_by(other, IN_ORDER))) < self._left_over:
                counts, others, self._left_over = other, self._wider(other), len(left)
        return counts

    def _wider(self, counts: Counts) -> Iterator[Counts]:
        """With one node more, or with one node of another choice."""
        bases = [counts, *(_changed(counts, index, -1) for index, n in enumerate(counts) if n)]
        for index in sorted(range(len(counts)), key=lambda i: self._choices.all[i].cost):
            yield from (_changed(b, index, 1) for b in bases if self._choices.spare(b, index) > 0)

    def _steps_allowed(self) -> float:
        slowness = 1 + len(self._trials.engine.ledger.nodes) / _NODES_THAT_DOUBLE_A_STEP
        return _TRIMMING_STEPS / slowness

    def _trim(self, counts: Counts, ways: Sequence[Way]) -> Search[tuple[Counts, bool]]:
        """Also gives whether every cheaper plan was ruled out."""
        choices, trials = self._choices, self._trials
        one_run = len(self._waiting) + len(self._new) + STEPS_PER_NODE * sum(counts)
        steps_max = trials.steps + self._steps_allowed() - 2 * one_run
        # The conditions on requests are for a plan that places every pod that a type may hold.
        is_whole = not (yield from self._needy(counts))
        neighbours = self._neighbours(counts)
        while trials.steps < steps_max and (other := next(neighbours, None)) is not None:
            if (not is_whole or choices.may_suffice(other)) and (
                yield from self._passes(other, ways)
            ):
                counts, neighbours = other, self._neighbours(other)
        cheaper = choices.cheaper_than(choices.cost(counts)) if is_whole else None
        for other in cheaper or ():
            if trials.steps >= steps_max:
                return counts, False
            if (yield from self._passes(other, ways)):
                return other, True
        return counts, cheaper is not None

    def _neighbours(self, counts: Counts) -> Iterator[Counts]:
        """With fewer nodes of one choice, or with one node cheaper or smaller."""
        choices = self._choices.all
        used = sorted(
            (i for i, count in enumerate(counts) if count), key=lambda i: (-choices[i].cost, -i)
        )
        for index in used:
            fewer = max(counts[index] // 16, 1)
            while fewer:
                yield _changed(counts, index, -fewer)
                fewer //= 2
        for index in used:
            without = _changed(counts, index, -1)
            for other in sorted(range(len(counts)), key=lambda i: choices[i].cost):
                is_less = (choices[other].cost, choices[other].size) < (
                    choices[index].cost,
                    choices[index].size,
                )
                if is_less and self._choices.spare(without, other) > 0:
                    yield _changed(without, other, 1)


def _changed(counts: Counts, index: int, by: int) -> Counts:
    return (*counts[:index], counts[index] + by, *counts[index + 1 :])
