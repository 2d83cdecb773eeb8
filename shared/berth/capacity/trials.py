"""What both plans need in order to try pods on the engine: progress, a count of work, and a way
to keep a trial that succeeds."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from xxhash import xxh64_intdigest

from berth.explain.diagnosis import shape_of
from berth.model.gang import gang_key
from berth.model.pod import Pod, full_name
from berth.whatif.placing import Placer

Result = TypeVar("Result")


class Progress(NamedTuple):
    done: int
    total: int
    what: str


Search = Generator[Progress, None, Result]


def has_rules_on_pods(pod: Pod) -> bool:
    """Whether placing another pod, or adding a node, can open a node that refused this one."""
    is_drawn = pod.gang or (pod.pod_affinity and pod.pod_affinity.near)
    return bool(is_drawn) or any(each.hard for each in pod.spread)


def in_any_order(pods: Iterable[Pod], seed: int) -> list[Pod]:
    """Shuffled, and always alike for one seed."""
    return sorted(pods, key=lambda pod: (xxh64_intdigest(full_name(pod).encode(), seed), pod.uid))


class Trials:
    def __init__(self, placer: Placer) -> None:
        self.placer, self.engine, self.cluster = placer, placer.engine, placer.engine.cluster
        self.steps = 0
        """Decisions so far. Searches are bounded in these, so that they always end alike."""
        self._shapes: dict[str, int] = {}
        self._numbers: dict[tuple[bytes, str | None], int] = {}

    def shape(self, pod: Pod) -> int:
        """The same for replicas."""
        if pod.uid not in self._shapes:
            key = shape_of(replace(pod, gang=None), self.engine), gang_key(pod)
            self._shapes[pod.uid] = self._numbers.setdefault(key, len(self._numbers))
        return self._shapes[pod.uid]

    def place(
        self,
        pods: Iterable[Pod],
        is_worth_trying: Callable[[Pod], bool] | None = None,
        *,
        all_or_none: bool = False,
    ) -> dict[str, str]:
        """The node by UID. A pod is not tried if its like was refused, and nothing can have helped.

        With `all_or_none`, it gives up at the first refusal that is final.
        """
        refused: set[int] = set()
        refused_for_now: set[int] = set()

        def place(pod: Pod) -> str | None:
            if (all_or_none and refused) or (is_worth_trying and not is_worth_trying(pod)):
                return None
            if (refused or refused_for_now) and (
                self.shape(pod) in refused or self.shape(pod) in refused_for_now
            ):
                return None
            self.steps += 1
            if node := self.placer.place(pod):
                refused_for_now.clear()
            else:
                (refused_for_now if has_rules_on_pods(pod) else refused).add(self.shape(pod))
            return node

        pods = list(pods)
        self.steps += sum(pod.gang is not None for pod in pods)
        return self.placer.place_all(pods, place)

    def unplaced(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self.cluster.table.placed]

    def tentatively(self) -> ExitStack:
        """A transaction. To keep its changes, hand its `pop_all()` to an outer one."""
        stack = ExitStack()
        stack.enter_context(self.cluster.transaction())
        return stack
