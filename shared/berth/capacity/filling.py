"""The greedy part of `berth plan add`: adds nodes one by one, for as long as one helps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache

from msgspec.structs import replace

from berth.capacity.choices import Choices, Counts
from berth.capacity.trials import Progress, Search, Trials, has_rules_on_pods
from berth.engine.gangs.gang import Gang
from berth.engine.state.resources import ResourceIndex
from berth.explain.new_nodes import NodeAdder
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY
from berth.model.selectors import Requirement

STEPS_PER_NODE = 2

# A choice is taken without trying the others again, if it is nearly as good as they last were.
_NEARLY = 0.95
_DOMAINS_TRIED_MAX = 3


class Filler:
    def __init__(
        self, trials: Trials, adder: NodeAdder, choices: Choices, pods: Sequence[Pod]
    ) -> None:
        self._trials, self._adder, self._choices = trials, adder, choices
        total = Counter[str]()
        for pod in pods:
            total.update(pod.requests)
        self._size = {
            pod.uid: sum(
                (n / total[name] for name, n in pod.requests.items() if n), 0.01 / len(pods)
            )
            for pod in pods
        }
        """Its share of all that the pods request."""
        self._slots = cache(self._count_slots)

    def largest_first(self, pod: Pod) -> float:
        return -self._size[pod.uid]

    def add(self, index: int, number: int, seed: int = 0) -> str:
        """Adds that node of that choice. Its name, which breaks ties, differs with the seed."""
        self._trials.steps += STEPS_PER_NODE
        model = self._choices.all[index].model(number)
        return self._adder.add(model, f"new-node-{seed}-{index}-{number}").name

    def fill(self, index: int, node: str, pods: list[Pod]) -> list[Pod]:
        """For pods that fitted nowhere before that node was added. Gives those that are left."""
        trials, table = self._trials, self._trials.cluster.table
        row, columns = table.row_of[node], table.index(ResourceIndex).columns
        free = {name: columns(name).exact_free for name in (CPU, MEMORY)}

        def is_worth_trying(pod: Pod) -> bool:
            for name, column in free.items():
                if pod.requests.get(name, 0) > column.item(row):
                    return has_rules_on_pods(pod)
            return True

        # Most of many waiting pods cannot fit on one node, and are not even sorted.
        slots = dict(self._slots(index))
        gangs = {gang_key(pod) for pod in pods if pod.gang and trials.shape(pod) in slots}
        helped = []
        for pod in pods:
            if slots.get(shape := trials.shape(pod)) or (pod.gang and gang_key(pod) in gangs):
                helped.append(pod)
                slots[shape] = slots.get(shape, 1) - 1
        return trials.unplaced(pods) if trials.place(helped, is_worth_trying) else pods

    def _count_slots(self, index: int) -> dict[int, int]:
        """By shape: the most pods that one node of that choice could let in."""
        choice, slots = self._choices.all[index], {}
        for shape in choice.shapes:
            pod = self._choices.samples[shape]
            fits = (choice.room[n] // pod.requests[n] for n in (CPU, MEMORY) if pod.requests.get(n))
            most = len(self._size)
            slots[shape] = most if has_rules_on_pods(pod) else min(fits, default=most)
        return slots

    def cover(
        self, counts: Counts, pods: list[Pod], kept: ExitStack
    ) -> Search[tuple[Counts, list[Pod]]]:
        """The engine has the nodes of `counts` already. Gives the new counts, and the pods left."""
        gangs = defaultdict[str | None, list[Pod]](list)
        for pod in pods:
            gangs[gang_key(pod)].append(pod)
        single, before = gangs.pop(None, []), counts
        for members in gangs.values():
            counts = yield from self._cover_gang(counts, members, kept)
        if counts != before:
            self._trials.place(sorted(single, key=self.largest_first))
        counts = yield from self._cover_singly(counts, self._trials.unplaced(single), kept)
        return counts, self._trials.unplaced(pods)

    def _cover_singly(self, counts: Counts, pods: list[Pod], kept: ExitStack) -> Search[Counts]:
        """Keeps adding the node that places most for its cost."""
        grown, left = list(counts), sorted(pods, key=self.largest_first)
        untried = dict.fromkeys(range(len(counts)), float("inf"))
        merits, are_fresh = dict(untried), True
        while left and merits:
            yield Progress(len(pods) - len(left), len(pods), "pods given a node")
            if not (top := max(merits.values())):
                if are_fresh:
                    break
                merits, are_fresh = dict(untried), True
                continue
            # Among near equals the least used goes first, so that zones get equal shares.
            index = min((i for i in merits if merits[i] >= _NEARLY * top), key=grown.__getitem__)
            if self._choices.spare(grown, index) <= 0:
                merits[index] = 0
                continue
            with self._trials.tentatively() as trial:
                rest = self.fill(index, self.add(index, grown[index]), left)
                placed = self._trials.cluster.table.placed
                gain = sum(self._size[pod.uid] for pod in left if pod.uid in placed)
                merits[index] = gain / (self._choices.all[index].cost or 0.5)
                if gain and merits[index] >= _NEARLY * max(merits.values()):
                    kept.push(trial.pop_all())
                    grown[index], left, are_fresh = grown[index] + 1, rest, False
        return tuple(grown)

    def _cover_gang(self, counts: Counts, members: list[Pod], kept: ExitStack) -> Search[Counts]:
        """No one node may help a gang, so its members are first covered as if each were alone."""
        trials = self._trials
        trials.place(members)
        members = trials.unplaced(members)
        for alone in self._confined(members) if members else ():
            with trials.tentatively() as trial:
                trials.place(sorted(alone, key=self.largest_first))
                grown = yield from self._cover_singly(counts, trials.unplaced(alone), trial)
            with trials.tentatively() as trial:
                for index, (old, new) in enumerate(zip(counts, grown, strict=True)):
                    for number in range(old, new):
                        self.add(index, number)
                if trials.place(members):
                    kept.push(trial.pop_all())
                    return grown
        return counts

    def _confined(self, members: list[Pod]) -> Iterator[list[Pod]]:
        """The members without their gang, tied to each likely domain of its required topology."""
        trials = self._trials
        gang, alone = Gang(trials.cluster, members[0]), [replace(p, gang=None) for p in members]
        if not gang.required:
            yield alone
            return
        shapes = {trials.shape(pod) for pod in members}
        choices = (each for each in self._choices.all if shapes & each.shapes)
        values = {each.models[0].node.labels.get(gang.required) for each in choices}
        ranked = []
        for value in sorted(filter(None, values)):
            rule = Requirement(gang.required, "In", (value,))
            tied = [replace(pod, node_selector=(*pod.node_selector, rule)) for pod in alone]
            with trials.tentatively():
                ranked.append((len(trials.place(tied)), tied))
        ranked.sort(key=lambda each: -each[0])
        yield from (tied for _, tied in ranked[:_DOMAINS_TRIED_MAX])
