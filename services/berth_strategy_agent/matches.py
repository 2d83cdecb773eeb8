"""Which processes each strategy matches, for people: what `berth strategy show` prints."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from berth.model.strategy import Strategy
from berth_strategy_agent.pods import KnownPod
from berth_strategy_agent.processes import Pods
from berth_strategy_agent.resolving import selected

MATCHES_PATH = "/berth/v1/matches"

Source = Literal["cluster", "node"]


class Match(Struct):
    pid: int
    command: str
    pod: str
    """NAMESPACE/NAME. This and the command are empty for a strategy that names a PID."""
    overridden: bool
    """A later strategy matches it too, and wins."""


class Matched(Struct):
    source: Source
    strategy: Strategy
    processes: list[Match]


class Matches(Struct):
    node: str
    strategies: list[Matched]
    unknown_pods: list[str]
    """UIDs of pods that have processes here, but that the API server does not list on this node."""
    config_map_fault: str | None


def match_all(
    strategies: Sequence[tuple[Source, Strategy]], pods: Pods, known: Mapping[str, KnownPod]
) -> list[Matched]:
    taken: set[int] = set()
    matched = []
    for source, strategy in reversed(strategies):
        found = [
            Match(process.pid, process.command, f"{pod.namespace}/{pod.name}", process.pid in taken)
            for pod, process in selected(strategy, pods, known)
        ]
        if strategy.pid and not strategy.selectors:
            found = [Match(strategy.pid, "", "", strategy.pid in taken)]
        taken.update(each.pid for each in found)
        matched.append(Matched(source, strategy, found))
    return matched[::-1]
