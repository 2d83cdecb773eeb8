"""An explanation, in the one JSON form that the API, the CLI and the web page share.

Every field is always present. Every string is plain text, and may hold anything that a label, a
message or an extender's reply does.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from berth.model.decision import Candidate, Decision, PodRef
from berth.model.wait import WaitChange


class Failure(Struct, frozen=True):
    """One filter's objection to one node."""

    plugin: str
    reason: str
    """In kube-scheduler's words, as in a decision's `reasons`."""
    detail: str
    """With the figures, such as "needs 4 cpu, 2.5 free"."""


class NodeVerdict(Struct, frozen=True):
    node: str
    failures: tuple[Failure, ...]
    """Every one, not only the first. Empty if the pod fits."""
    rank: int | None = None
    """1 for the best node. None if the node was not scored."""
    total: int | None = None
    scores: dict[str, int] = {}


class Reported(Struct, frozen=True):
    """A line of what a plugin read in a node's usage or topology report, before the pod came."""

    node: str
    plugin: str
    detail: str


class Group(Struct, frozen=True):
    """Nodes that fail for the same set of causes. Each rejected node is in exactly one group."""

    causes: tuple[str, ...]
    """Short phrases, such as "too little cpu" or "taint gpu=true:NoSchedule"."""
    count: int
    nodes: tuple[str, ...]
    """All of them, by name."""
    example: NodeVerdict | None
    """The one that comes nearest to fitting. Only the largest groups have one."""


class Suggestion(Struct, frozen=True):
    """One change. The engine was run with it made, and placed the pod on `node`."""

    kind: Literal[
        "lower-request",
        "tolerate",
        "drop-selector",
        "change-hint",
        "drop-node-affinity",
        "drop-pod-affinity",
        "drop-pod-anti-affinity",
        "drop-host-port",
        "raise-max-skew",
        "soften-spread",
        "remove-gates",
        "uncordon",
        "label-node",
        "remove-pod",
    ]
    text: str
    """An instruction, such as "lower its cpu request from 4 to 2.5"."""
    node: str
    target: str = ""
    """The node, or the namespace/name of the other pod, to change. Empty for the pod itself."""
    key: str = ""
    """The resource, the label, taint or topology key, or the port."""
    value: str = ""
    """The new request, skew, frequency or label value, or the taint's value."""
    effect: str = ""
    """The taint's."""


class Diagnosis(Struct, frozen=True):
    """The one cause for which a pod waits, judged on the nodes that it is meant for."""

    code: str
    """Such as "too-large". The list is open, and "rejected" is for a cause with no code."""
    text: str
    """A clause that can follow "The pod is Pending: ", with no full stop."""
    figures: dict[str, str] = {}
    """What the text is about, such as `resource` and `requested`. They never name another pod."""


class PodMove(Struct, frozen=True):
    pod: str
    """As namespace/name."""
    source: str
    target: str


class NodeToAdd(Struct, frozen=True):
    name: str
    """Made up, as the node does not exist yet."""
    like: str
    """The existing node that it was copied from."""
    pool: str
    """The label of its pool, as key=value. Empty if it has none."""
    zone: str
    labels: dict[str, str]
    allocatable: dict[str, str]
    """As quantities."""


class Advice(Struct, frozen=True):
    """What to do, without giving up anything that the pod asks for."""

    kind: str
    """Such as "add-node". The list is open."""
    text: str
    """One or two sentences."""
    node: str | None = None
    """Where the engine placed the pod with the advice followed. None if it cannot be tried."""
    commands: tuple[str, ...] = ()
    """Quoted for a POSIX shell, and to be run in this order."""
    moves: tuple[PodMove, ...] = ()
    new_nodes: tuple[NodeToAdd, ...] = ()
    """The first is for this pod, and any others for the rest of its workload."""


class Comparison(Struct, frozen=True):
    """The pod's node against others, plugin by plugin."""

    winner: Candidate
    others: tuple[Candidate, ...]
    """The runners-up, best first; or else the node that was asked about."""
    ties: int
    """How many other nodes have the winner's total."""


class Milestone(Struct, frozen=True):
    """Something that happened to the pod. Decided, bound and started are separate facts."""

    what: Literal[
        "created",
        "decided",
        "bound",
        "bind-failed",
        "rejected",
        "started",
        "preempted",
        "finished",
        "deleted",
    ]
    time: datetime
    detail: str = ""


class Party(Struct, frozen=True):
    """The other pod in a preemption on `node`."""

    namespace: str
    name: str
    uid: str
    priority: int
    node: str
    inferred: bool
    """The link rests on the preemptor's nomination, and not on a decision of Berth's."""


class Member(Struct, frozen=True):
    name: str
    state: str
    """Such as "Pending" or "Running"."""
    node: str | None


class WorkloadPods(Struct, frozen=True):
    """The workload that was asked about. The explanation is that of its first pod."""

    summary: str
    pods: tuple[Member, ...]
    """Those that wait come first."""


class DomainRoom(Struct, frozen=True):
    labels: dict[str, str]
    holds: int
    """How many of the gang's waiting members fit there."""


class GangSummary(Struct, frozen=True):
    """The pod's gang. If it waits, the nodes of the explanation are judged for `next_member`."""

    summary: str
    name: str
    minimum: int
    members: int
    """How many exist and count: those placed, those that succeeded, and ungated ones."""
    counted: int
    """Of those, how many are placed or have succeeded."""
    fit: int
    """How many more fit."""
    next_member: str | None = None
    """The name of the first that does not fit beside those."""
    domains: tuple[DomainRoom, ...] = ()
    """The roomiest first."""


class Explanation(Struct, frozen=True, kw_only=True):
    answer: str
    """One or two plain sentences."""
    pod: PodRef
    diagnosis: Diagnosis | None = None
    """None for a pod that runs, or that nothing holds back."""
    advice: Advice | None = None
    as_of: datetime
    """The moment of the cluster that the nodes were judged in."""
    current: bool = False
    """Whether that is the latest state, and not the one that `decision` rested on."""
    reconstruction: bool = False
    """Another scheduler has the pod: this is how Berth judges it, not what that one thought."""
    decision: Decision | None = None
    """As recorded. None if Berth never decided on the pod."""
    milestones: tuple[Milestone, ...] = ()
    """Oldest first."""
    attempts: tuple[Decision, ...] = ()
    """The pod's latest decisions, oldest first."""
    attempt_count: int = 0
    waits: tuple[WaitChange, ...] = ()
    """The latest changes in its wait for a node, as recorded, oldest first."""
    priority: int = 0
    preempted_by: Party | None = None
    victims: tuple[Party, ...] = ()
    """The pods that were preempted for it."""
    evaluated: int = 0
    feasible: int = 0
    refusal: str | None = None
    """Why no node could take the pod, whatever the node: a gate, or a missing claim."""
    groups: tuple[Group, ...] = ()
    """The nodes that fail, largest group first."""
    nearest: tuple[NodeVerdict, ...] = ()
    """The nearest misses, if the pod fits nowhere."""
    suggestion: Suggestion | None = None
    """The smallest single change that places the pod, if one was found."""
    alternatives: tuple[Suggestion, ...] = ()
    """Other single changes that would also do."""
    comparison: Comparison | None = None
    ranking: tuple[tuple[str, int | None], ...] = ()
    """Each node that passes and its total, best first. The total is None if it was not scored."""
    node: NodeVerdict | None = None
    """The node that was asked about, in full."""
    reports: tuple[Reported, ...] = ()
    """On the pod's node, and then on the node that was asked about."""
    workload: WorkloadPods | None = None
    gang: GangSummary | None = None
    notes: tuple[str, ...] = ()
    """Whatever else the reader should know, as sentences."""
