"""What a backtest reports. Each is one line of `berth backtest -o json`."""

from datetime import datetime

from msgspec import Struct


class Levels(Struct, frozen=True):
    """Means over a period. Allocations are percentages, by resource or device driver."""

    waiting_pods: float
    nodes: float
    nodes_in_use: float
    """Those with a pod other than a DaemonSet's or a static one."""
    allocation: dict[str, float]
    """What is requested, of all that is allocatable."""
    allocation_in_use: dict[str, float]
    """The same for the nodes in use alone, so it shows how tightly they are packed."""


class Figures(Levels, frozen=True):
    pods: int
    """Those that waited for a node in the range, however briefly."""
    never_placed: int
    wait_p50_seconds: float | None
    wait_p95_seconds: float | None
    """Both are of the pods that were placed."""
    preemptions: int
    """The number of victims."""
    peak_nodes_in_use: int


class Sample(Struct, frozen=True, tag="sample", tag_field="type"):
    """One of the equal periods into which the range is cut."""

    since: datetime
    until: datetime
    recorded: Levels
    candidate: Levels


class Backtest(Struct, frozen=True, tag="summary", tag_field="type"):
    since: datetime
    until: datetime
    recorded: Figures
    candidate: Figures
    placed_elsewhere: int
    """How many pods were placed on both sides, but on different nodes."""
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    ended_unpreempted: int = 0
    """Recorded victims that the candidate did not preempt, but that left as recorded."""
