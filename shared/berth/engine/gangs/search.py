"""Finds nodes for enough of a gang's members within one domain.

The first pass takes the members largest first, and gives each its best node by the scores. That is
enough for members that are alike. For others it goes on with the filters alone: first it takes the
shapes in other orders, and then it backtracks over every order and node. Both are bounded in steps,
so that they replay, and `is_limited` says whether a bound ended the search.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice, permutations

import numpy as np

from berth.engine.gangs.domains import Domain
from berth.engine.gangs.gang import Goal, task_of
from berth.engine.gangs.shapes import Shape
from berth.engine.gangs.slots import Slots
from berth.engine.gangs.trial import Placed, Trial
from berth.engine.plugins.devices.claims import extended_requests
from berth.engine.ranking import tie_break
from berth.engine.registry import BUILT_IN
from berth.engine.state.arrays import Mask, Numbers, any_of, only_rows
from berth.engine.state.changes import Change
from berth.engine.state.groupings import by_label
from berth.engine.state.resources import ResourceIndex
from berth.model.pod import Pod, PodAffinity

# Stored decisions rest on these figures, so they can change only behind a feature. A run of the
# filters for a plain pod is 20 steps, and one more for every hundred nodes.
_FIRST_PASS_STEPS, _SEARCH_STEPS = 60_000, 40_000
_PASSES = 3
"""Besides those steps, a large gang gets this many first passes, and as many further orders."""
_ORDERS_MAX = 6
_BACKTRACKED_MAX = 64

Member = tuple[Shape, Pod]
Chooser = Callable[[Shape, Pod], Placed | None]
Ranks = Callable[[Shape, list[Placed]], Numbers]
"""Given the members placed so far: by row, how good a node is for a shape. Less is better.

Ties are broken apart from these: a fraction added to a large rank would be rounded away.
"""


class _OutOfSteps(Exception):
    pass


class Search:
    def __init__(self, trial: Trial, shapes: list[Shape], slots: Slots) -> None:
        self.trial, self.shapes, self._slots = trial, shapes, slots
        self.cluster, self.table = trial.cluster, trial.cluster.table
        self.shape_of = {pod.uid: shape for shape in shapes for pod in shape.pods}
        self._a_run = 20 + self.table.node_count // 100
        passes = _PASSES * self._a_run * sum(shape.weight * len(shape.pods) for shape in shapes)
        self._first_pass_steps, self.steps = _FIRST_PASS_STEPS + passes, _SEARCH_STEPS + passes
        self._ranks: dict[Shape, Numbers] = {}
        self.is_limited = False
        self.wakes_on = Change.NONE
        self.nearest: tuple[Domain, list[Placed]] | None = None
        """The most members that a failed pass placed, and where."""

    def place(self, domain: Domain, goal: Goal, parts: Iterable[Domain]) -> list[Placed] | None:
        """All the members that fit, if they are enough. `parts` has one for each main member."""
        if self._first_pass_steps < 0:
            self.is_limited = True
            return None
        main = (pod.uid for shape in self._slots.main_shapes for pod in shape.pods)
        part_of = dict(zip(main, parts, strict=False))
        first_part = next(iter(part_of.values()), domain)

        def by_scores(shape: Shape, pod: Pod) -> Placed | None:
            self._first_pass_steps -= shape.weight * self._a_run
            part = part_of.get(pod.uid, first_part)
            found = self.trial.decide(pod, part)
            return found or (None if part == domain else self.trial.decide(pod, domain))

        placed = self._in_turn(self._members(self.shapes, goal), by_scores, goal)
        if self.is_enough(placed, domain, goal):
            return placed
        arranged = None if self._first_pass_is_best else self.arrange(domain, goal)
        return arranged and self.confirm(arranged, domain, goal)

    def confirm(self, arranged: list[Placed], domain: Domain, goal: Goal) -> list[Placed] | None:
        """Decides for each arranged member on its node, and then for the others by the scores."""
        rows = {each.pod.uid: each.row for each in arranged}
        members = [(self.shape_of[each.pod.uid], each.pod) for each in arranged]
        members += [m for m in self._members(self.shapes, goal) if m[1].uid not in rows]
        placed = self._in_turn(
            members, lambda _, pod: self.trial.decide(pod, domain, rows.get(pod.uid)), goal
        )
        return placed if self.is_enough(placed, domain, goal) else None

    def arrange(
        self, domain: Domain, goal: Goal, ranks: Ranks | None = None
    ) -> list[Placed] | None:
        """Just enough members, each with a node that passes the filters."""
        ranks = ranks or self._least_wanted
        try:
            for shapes in islice(self._orders(), 1 if self._first_pass_is_best else _ORDERS_MAX):
                placed = self._by_rank(self._members(shapes, goal), domain, goal, ranks, [])
                if self.is_enough(placed, domain, goal):
                    return placed
            if self._first_pass_is_best:
                return None
            if len(self.shape_of) > _BACKTRACKED_MAX:
                raise _OutOfSteps
            return _Backtracking(self, domain, goal, ranks).find()
        except _OutOfSteps:
            self.is_limited = True
            return None

    def on_rows(self, rows: Mapping[str, int], domain: Domain, goal: Goal) -> list[Placed] | None:
        """The members that `rows` has, by UID, if enough of them fit just there."""

        def there(_: Shape, pod: Pod) -> Placed | None:
            only = only_rows(self.table.size, [rows[pod.uid]]) & self.table.present
            fits = any_of(self.trial.verdicts(pod, domain, only).feasible)
            return Placed(pod, rows[pod.uid], domain) if fits else None

        members = [each for each in self._members(self.shapes, goal) if each[1].uid in rows]
        placed = self._in_turn(members, there, goal, tries_each=True)
        return placed if goal.is_met_by([each.pod for each in placed]) else None

    def as_many_as_fit(self, domain: Domain, goal: Goal) -> list[Placed]:
        """For saying why the gang does not start. It goes on from the best pass in that domain."""
        begun = self.nearest[1] if self.nearest and self.nearest[0] == domain else []
        taken, self.steps = {each.pod.uid for each in begun}, 2**62
        members = [m for m in self._members(self.shapes, goal) if m[1].uid not in taken]
        with self.cluster.transaction() as transaction:
            for each in begun:
                self.trial.take(transaction, each)
            return self._by_rank(members, domain, None, self._least_wanted, [*begun])

    def first_left_out(self, placed: list[Placed], goal: Goal) -> Pod | None:
        """One of a task that is short, if there is one."""
        taken, tasks = {p.pod.uid for p in placed}, Counter(task_of(p.pod) for p in placed)
        left = [pod for _, pod in self._members(self.shapes, goal) if pod.uid not in taken]
        short = (pod for pod in left if tasks[task_of(pod)] < goal.tasks.get(task_of(pod), 0))
        return next(short, left[0] if left else None)

    def feasible(self, shape: Shape, pod: Pod, domain: Domain) -> Mask:
        self.steps -= shape.weight * self._a_run
        if self.steps < 0:
            raise _OutOfSteps
        verdicts = self.trial.verdicts(pod, domain)
        if not any_of(verdicts.feasible):
            self.wakes_on |= verdicts.wakes_on
        return verdicts.feasible

    def _by_rank(
        self,
        members: list[Member],
        domain: Domain,
        goal: Goal | None,
        ranks: Ranks,
        placed: list[Placed],
    ) -> list[Placed]:
        """Adds to `placed` until the goal is met."""

        def choose(shape: Shape, pod: Pod) -> Placed | None:
            if goal and len(placed) >= goal.total and goal.is_met_by([p.pod for p in placed]):
                return None
            feasible = self.feasible(shape, pod, domain)
            if not any_of(feasible):
                return None
            ranked = np.where(feasible, ranks(shape, placed), np.inf)
            best = np.flatnonzero(ranked == ranked.min())
            row = best.item(tie_break(shape.first, self.table)[best].argmin())
            placed.append(Placed(pod, row, domain))
            return placed[-1]

        self._in_turn(members, choose, goal)
        return placed

    def _in_turn(
        self, members: list[Member], choose: Chooser, goal: Goal | None, *, tries_each: bool = False
    ) -> list[Placed]:
        """A member that needs another to be placed first is tried again after the rest."""
        placed: list[Placed] = []
        spare = len(members) - (goal.total if goal else 0)
        with self.cluster.transaction() as transaction:
            while members:
                count, stuck, again = len(placed), set[Shape](), list[Member]()
                for shape, pod in members:
                    if found := None if shape in stuck else choose(shape, pod):
                        self.trial.take(transaction, found)
                        placed.append(found)
                        continue
                    if shape.is_uniform and not tries_each:
                        stuck.add(shape)
                    if shape.gains_from_others:
                        again.append((shape, pod))
                    elif (spare := spare - 1) < 0:
                        return placed
                members = again if len(placed) > count else []
        return placed

    def is_enough(self, placed: list[Placed], domain: Domain, goal: Goal) -> bool:
        if goal.is_met_by([each.pod for each in placed]):
            return True
        if self.nearest is None or len(placed) > len(self.nearest[1]):
            self.nearest = domain, [*placed]
        return False

    @staticmethod
    def _members(shapes: Iterable[Shape], goal: Goal) -> list[Member]:
        """Those that a task's minimum needs go before all others."""
        members, wanted = [(s, pod) for s in shapes for pod in s.pods], Counter(goal.tasks)

        def is_needed(pod: Pod) -> bool:
            wanted[task_of(pod)] -= 1
            return wanted[task_of(pod)] >= 0

        return sorted(members, key=lambda each: not is_needed(each[1])) if wanted else members

    def _orders(self) -> Iterator[Iterable[Shape]]:
        shapes = self.shapes
        if len(shapes) <= 3:
            yield from permutations(shapes)
            return
        yield shapes
        yield sorted(shapes, key=lambda shape: np.count_nonzero(self._slots.by_row(shape)))
        yield shapes[::-1]

    def _least_wanted(self, shape: Shape, _: list[Placed]) -> Numbers:
        """The nodes that the fewest other members could use, and of those the tightest."""
        if shape not in self._ranks:
            if len(self._ranks) > _BACKTRACKED_MAX:
                self._ranks.clear()
            self._ranks[shape] = self._slots.rivals(shape) * 1e7 + self._slots.by_row(shape)
        return self._ranks[shape]

    @cached_property
    def _first_pass_is_best(self) -> bool:
        shape, *others = self.shapes
        away = (shape.first.pod_affinity or PodAffinity()).away_from
        return shape.is_uniform and not (others or shape.gains_from_others or len(away) > 1)

    @cached_property
    def only_room_tells_nodes_apart(self) -> bool:
        cluster, names = self.cluster, [type(f).__name__ for f in self.trial.pipeline.filters]
        if cluster.ledger.topologies or "LoadAwareScheduling" in names or set(names) - {*BUILT_IN}:
            return False
        return not any(
            not shape.is_uniform
            or shape.gains_from_others
            or shape.first.resource_claims
            or shape.first.disks
            or extended_requests(shape.first, cluster)
            or any(
                by_label(self.table, term.topology_key).is_shared
                for term in (shape.first.pod_affinity or PodAffinity()).away_from
            )
            for shape in self.shapes
        )


class _Backtracking:
    """Every order and node, less those that lead to a state already seen, or that are alike."""

    def __init__(self, search: Search, domain: Domain, goal: Goal, ranks: Ranks) -> None:
        self._search, self._domain, self._goal, self._ranks = search, domain, goal, ranks
        self._units = [
            (shape, pods)
            for shape in search.shapes
            for pods in ([shape.pods] if shape.is_uniform else [[pod] for pod in shape.pods])
        ]
        """Each holds pods that are interchangeable."""
        self._resources = sorted({name for shape in search.shapes for name, _ in shape.demands})
        self._placed: list[Placed] = []
        self._rows: list[list[int]] = [[] for _ in self._units]
        self._seen: set[object] = set()

    def find(self) -> list[Placed] | None:
        return self._placed if self._extend(frozenset(range(len(self._units)))) else None

    def _extend(self, open_units: frozenset[int]) -> bool:
        search = self._search
        if search.is_enough(self._placed, self._domain, self._goal):
            return True
        state = (open_units, *(tuple(sorted(rows)) for rows in self._rows))
        if state in self._seen:
            return False
        self._seen.add(state)
        feasible: dict[int, Mask] = {}
        possible = [each.pod for each in self._placed]
        for unit in sorted(open_units):
            shape, pods = self._units[unit]
            if left := pods[len(self._rows[unit]) :]:
                nodes = search.feasible(shape, left[0], self._domain)
                if shape.gains_from_others or any_of(nodes):
                    feasible[unit] = nodes
                    possible += left
        if not self._goal.is_met_by(possible):
            return False
        if any(self._units[unit][0].gains_from_others for unit in feasible):
            return any(self._try_nodes(unit, feasible, open_units) for unit in feasible)
        # The order no longer matters, so it is enough to settle the unit with the fewest nodes.
        unit = min(feasible, key=lambda each: np.count_nonzero(feasible[each]))
        return self._try_nodes(unit, feasible, open_units) or self._extend(open_units - {unit})

    def _try_nodes(self, unit: int, feasible: dict[int, Mask], open_units: frozenset[int]) -> bool:
        search, (shape, pods) = self._search, self._units[unit]
        rows = np.flatnonzero(feasible[unit])
        ties, ranks = tie_break(shape.first, search.table), self._ranks(shape, self._placed)
        rows = rows[np.lexsort((ties[rows], ranks[rows]))]
        for row in self._distinct(rows.tolist(), feasible):
            search.steps -= 5  # Even a state that was seen before costs something.
            placed = Placed(pods[len(self._rows[unit])], row, self._domain)
            with search.cluster.transaction() as transaction:
                search.trial.take(transaction, placed)
                self._placed.append(placed)
                self._rows[unit].append(row)
                if self._extend(open_units):
                    return True
                self._placed.pop()
                self._rows[unit].pop()
        return False

    def _distinct(self, rows: list[int], feasible: dict[int, Mask]) -> list[int]:
        if not self._search.only_room_tells_nodes_apart:
            return rows
        self._search.steps -= len(rows) // 8
        resources = self._search.table.index(ResourceIndex)
        columns = [resources.columns(name).exact_free for name in self._resources]
        traits = np.array([column[rows] for column in (*columns, *feasible.values())]).T.copy()
        first: dict[bytes, int] = {}
        for row, of_row in zip(rows, traits, strict=True):
            first.setdefault(of_row.tobytes(), row)
        return list(first.values())
