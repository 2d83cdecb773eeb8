"""A decision, in the one JSON form that the feed, the API and the CLI share."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from berth.model.devices import Allocation, ExactRequest
from berth.model.extender import ExtenderReply

Outcome = Literal["scheduled", "unschedulable", "error", "observed"]
BindState = Literal["pending", "bound", "failed", "rejected"]


class PodRef(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        """A pod that is hidden from the reader has no namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Candidate(Struct, frozen=True, gc=False):
    """A feasible node, with its weighted score from each plugin that scored the pod."""

    node: str
    total: int
    scores: dict[str, int]


class VolumeChoice(Struct, frozen=True, gc=False):
    """What one of the pod's unbound claims is to get on the chosen node."""

    claim: str
    claim_uid: str
    volume: str | None
    """An existing PersistentVolume, or None to have one provisioned."""


class DeviceChoice(Struct, frozen=True, gc=False, omit_defaults=True):
    """The devices that one of the pod's ResourceClaims has, or is to get."""

    claim: str
    """Empty, like `claim_uid`, for the claim that the binder makes for extended resources."""
    claim_uid: str
    allocation: Allocation
    allocated: bool = False
    """The claim had this allocation already, and only needs to be reserved for the pod."""
    extended_resources: tuple[ExactRequest, ...] = ()
    """The requests of the claim to make: each is named for a resource, and has the pod's total."""


class Deallocation(Struct, frozen=True, gc=False):
    """A ResourceClaim of the pod that is to lose its devices, so that it can get others."""

    claim: str
    claim_uid: str


Reservation = VolumeChoice | DeviceChoice
"""What a pod takes besides room on its node. The binder writes each one before the Binding."""


class Observation(Struct, frozen=True, gc=False):
    """What Berth makes of the node that another scheduler chose."""

    scheduler: str
    verdict: Literal["best", "lower", "infeasible", "unjudged"]
    rank: int = 0
    """One more than the number of nodes that score higher; 0 if it was not scored."""
    total: int = 0
    objections: tuple[str, ...] = ()


class GangAttempt(Struct, frozen=True, gc=False, omit_defaults=True):
    """The attempt to place a whole gang, of which a decision is one member's part."""

    id: str
    """The same in each of the attempt's decisions, which are logged together."""
    name: str
    minimum: int
    members: int
    """How many exist and count: those placed before, those that succeeded, and ungated ones."""
    counted: int
    """Of those, how many were placed before or had succeeded."""
    fit: int
    """How many more fit. If the gang starts, that many were placed."""
    code: str = ""
    """Why the gang does not start, as a diagnosis's code. Empty if it does."""
    domain: dict[str, str] = {}
    """The node label and value that all the placed or nominated members share, if one was asked."""
    within: dict[str, str] = {}
    """The labels of the nodes that were judged for this member."""
    spare: bool = False
    """The gang has its minimum without this member."""
    starvation: str = ""
    """`holding` if it keeps its nominated nodes' room, or `behind` if another gang does."""
    priority: int = 0
    """The gang's, at which its members preempt and hold room on their nominated nodes."""


class Decision(Struct, frozen=True, gc=False, omit_defaults=True):
    """One attempt to place a pod. Fields with defaults appear in JSON only when they apply."""

    id: str
    time: datetime
    outcome: Outcome
    pod: PodRef
    profile: str
    node: str | None
    evaluated: int
    feasible: int
    reasons: dict[str, int]
    message: str
    candidates: tuple[Candidate, ...]
    nominated: str | None = None
    """The node on which room is being made for the pod."""
    victims: tuple[PodRef, ...] = ()
    volumes: tuple[VolumeChoice, ...] = ()
    extender_replies: tuple[ExtenderReply, ...] = ()
    binding_extender: str | None = None
    """The extender that is to bind the pod."""
    observation: Observation | None = None
    notes: tuple[str, ...] = ()
    """Unusual conditions under which it was made, a sentence each."""
    devices: tuple[DeviceChoice, ...] = ()
    deallocation: Deallocation | None = None
    """Only in an `unschedulable` decision."""
    gang: GangAttempt | None = None
    victim_nodes: dict[str, str] = {}
    """By UID, the node of each victim that is not on `nominated`, but goes with its gang."""

    @property
    def reservations(self) -> tuple[Reservation, ...]:
        """Internal. Each type has a stored field of its own."""
        return self.volumes + self.devices

    def with_reservations(self, reservations: tuple[Reservation, ...]) -> "Decision":
        """Internal."""
        return replace(
            self,
            volumes=tuple(each for each in reservations if isinstance(each, VolumeChoice)),
            devices=tuple(each for each in reservations if isinstance(each, DeviceChoice)),
        )
