"""The JSON forms of `berth capacity` and `berth plan`. Cpu is in millicores, memory in bytes."""

from datetime import datetime

from msgspec import Struct

from berth.explain.answer import Diagnosis
from berth.model.decision import PodRef
from berth.model.quantity import Resources


class Room(Struct, frozen=True):
    """What one node has free, and so the requests of the largest pod that fits there."""

    node: str
    free: Resources


class Stranded(Struct, frozen=True):
    """Free, but on nodes that have too little of another resource for a typical pod."""

    by: str
    amount: int
    nodes: int
    needed: int
    """The median request for `by`, among the pods that request the stranded resource."""


class ResourceUse(Struct, frozen=True, kw_only=True):
    allocatable: int
    requested: int
    free: int
    """On the nodes that take new pods."""
    used: int | None
    """None if no node has a current usage report."""
    measured: int
    """The allocatable amount of the nodes that `used` covers."""
    largest_pod: Room | None
    """On the node that has most of this resource free."""
    stranded: tuple[Stranded, ...]


class NodeGroup(Struct, frozen=True, kw_only=True):
    group: str
    """The label's value. Empty for the nodes that lack the label."""
    label: str
    nodes: int
    closed_nodes: int
    """Cordoned, not ready, being removed or unreadable."""
    measured_nodes: int
    resources: dict[str, ResourceUse]
    """Devices that are allocated by claims are under their driver's name."""


class Capacity(Struct, frozen=True, kw_only=True):
    answer: str
    as_of: datetime
    groups: tuple[NodeGroup, ...]
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """What could not be read, and is missing from the figures."""


class Totals(Struct, frozen=True):
    """One resource, over some groups."""

    allocatable: int
    requested: int
    used: int | None
    stranded: int
    largest_pod: int


class TrendPoint(Struct, frozen=True):
    time: datetime
    resources: dict[str, Totals] | None
    """None if the history does not know the cluster's state at that time."""


class CapacityTrend(Struct, frozen=True):
    points: tuple[TrendPoint, ...]


class Addition(Struct, frozen=True):
    type: str
    count: int
    zones: dict[str, int]
    price: float | None
    """Of all `count` nodes."""


class NewNode(Struct, frozen=True):
    type: str
    zone: str
    like: str | None
    """The node of the cluster that it is a copy of. None for a type from a file."""
    labels: dict[str, str]
    """Those that the pods' rules name, and so must be as given here."""


class Unplaceable(Struct, frozen=True):
    pod: PodRef
    diagnosis: Diagnosis


class AddPlan(Struct, frozen=True, kw_only=True):
    answer: str
    as_of: datetime
    add: tuple[Addition, ...]
    unplaceable: tuple[Unplaceable, ...]
    placed: int
    """How many pods the plan places, on old nodes and new."""
    price: float | None
    best: bool
    """Whether no plan with fewer nodes, or a lower price, passes the same check."""
    at_least: float
    """No plan has fewer nodes, or a lower price, by the pods' requests alone."""
    in_order: bool
    """Whether the nodes must join in the order of `nodes`, and the files' large pods come first."""
    nodes: tuple[NewNode, ...]
    tight: bool
    """Whether a pod may be left waiting if the scheduler takes the pods in another order."""
    spares: tuple[NewNode, ...]
    """If so, the further nodes that the other orders needed."""
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """What could not be judged, and is not planned for."""


class PlannedMove(Struct, frozen=True):
    pod: PodRef
    source: str
    node: str


class Kept(Struct, frozen=True):
    """A node that must stay."""

    node: str
    reason: str
    """An open list, which docs/capacity.md gives."""
    pod: PodRef | None
    """None if it is the node itself that must stay."""
    text: str


class RemovePlan(Struct, frozen=True, kw_only=True):
    answer: str
    as_of: datetime
    remove: tuple[str, ...]
    """In the order in which to drain them, once all are cordoned."""
    moves: tuple[PlannedMove, ...]
    keep: tuple[Kept, ...]
    best: bool
    """Whether no larger set of nodes passes the same check."""
    at_most: int
    """No more nodes can go, by the pods' requests alone."""
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """What could not be read. If there is any, the plan may be wrong."""
