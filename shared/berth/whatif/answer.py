"""The JSON forms of `berth fit`, `berth drain` and `berth vm`. Every string is plain text."""

from datetime import datetime

from msgspec import Struct

from berth.explain.answer import NodeVerdict, Suggestion
from berth.model.decision import PodRef
from berth.tsc.hints import Need
from berth.words import counted


class Obstacle(Struct, frozen=True):
    """Why a pod has nowhere to go."""

    summary: str
    nearest: NodeVerdict | None
    suggestion: Suggestion | None
    preempts_on: str | None
    """The node on which it would make room by evicting `victims`."""
    victims: tuple[PodRef, ...]
    refused: bool = False
    """Whether the API server would not create the pod, so that no node was tried."""
    gang: str = ""
    """The name of the pod's gang, if `summary` says why that cannot start."""


class Limit(Struct, frozen=True):
    """What stops further replicas, and on how many of the nodes that could otherwise have them."""

    cause: str
    nodes: int
    """0 for a limit that is no node's, such as a quota."""

    def __str__(self) -> str:
        return f"{self.cause} on {counted(self.nodes, 'node')}" if self.nodes else self.cause


class Rollout(Struct, frozen=True):
    """How an upgrade would replace a workload's pods. The counts are of pods."""

    outcome: str
    """`fits`; `waits`, for an old pod's port or place; `no-room-for-surge`; or `stalls`."""
    old: int
    started: int
    max_surge: int
    max_unavailable: int


class WorkloadFit(Struct, frozen=True, kw_only=True):
    workload: str
    wanted: int
    placed: int
    nodes: dict[str, int]
    """How many of its pods each node would get."""
    more: int | None = None
    """How many further replicas would fit. None for a DaemonSet, a gang, or one that is short."""
    more_is_bound: bool = False
    """Whether counting stopped at `more`, and still others would fit."""
    limits: tuple[Limit, ...] = ()
    """The one that matters most comes first."""
    obstacle: Obstacle | None = None
    rollout: Rollout | None = None


class Fit(Struct, frozen=True, kw_only=True):
    answer: str
    fits: bool
    as_of: datetime
    workloads: tuple[WorkloadFit, ...]
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """What could not be judged. If there is any, `fits` is false."""


class Move(Struct, frozen=True):
    pod: PodRef
    source: str
    node: str | None
    """None if the pod would be stranded."""
    managed: bool
    """Whether a controller would make it again. If not, `node` is where a copy would go."""
    obstacle: Obstacle | None = None
    """Only the first stranded pods have one."""


class BudgetObjection(Struct, frozen=True):
    budget: str
    allowed: int
    evictions: int
    blocks: bool
    """Whether it stops the drain. If not, evictions wait for replacements to become ready."""
    reason: str = "exhausted"
    """`exhausted`; `overlap`, if pods have another budget too; or `unready`."""
    pods: tuple[PodRef, ...] = ()
    """For the last two: the pods that cannot be evicted."""


class Drain(Struct, frozen=True, kw_only=True):
    answer: str
    drains: bool
    as_of: datetime
    nodes: tuple[str, ...]
    moves: tuple[Move, ...]
    skipped: tuple[PodRef, ...]
    """DaemonSet and static pods, which a drain leaves."""
    budgets: tuple[BudgetObjection, ...]
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """What could not be judged. If there is any, `drains` is false."""


class VmVerdict(Struct, frozen=True, kw_only=True):
    """Frequencies are in Hz."""

    namespace: str
    name: str
    phase: str
    node: str | None
    starts_on: str | None
    """Where it would be placed, if it has no node yet."""
    requirement: Need
    """What it needs a fixed frequency for."""
    reason: str
    hint: int | None
    hint_assumed: bool
    """Whether it has none yet, and `hint` is what KubeVirt would give it."""
    best_hint: int | None
    """The lowest frequency that as many as possible of the nodes that it may use can run."""
    best_hint_nodes: int
    target_count: int
    targets: tuple[str, ...]
    """The first 100 by name."""
    obstacle: str | None
    """Why there is no target."""


class Vms(Struct, frozen=True):
    as_of: datetime
    vms: tuple[VmVerdict, ...]
    notes: tuple[str, ...] = ()
