"""The bodies of the HTTP API's responses."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from berth.explain.answer import Advice, Diagnosis
from berth.model.decision import BindState, Decision, PodRef
from berth.model.wait import WaitChange


class StoredDecision(Decision, frozen=True, kw_only=True):
    """A decision, and how its bind went. `bind` is None if there was nothing to bind."""

    bind: BindState | None


class Page(Struct, frozen=True):
    """Decisions, newest first. `next` is the cursor of the older ones, if there are any."""

    items: list[StoredDecision]
    next: str | None


class WaitPage(Struct, frozen=True):
    """Changes in waits, newest first. `next` is the cursor of the older ones, if there are any."""

    items: list[WaitChange]
    next: str | None


class BindResult(Struct, frozen=True):
    """How the bind ended for the decision whose id is `decision`."""

    decision: str
    time: datetime
    bind: BindState
    pod: PodRef
    node: str
    message: str


class Preemption(Struct, frozen=True):
    """`pod` was deleted from `node` to make room for `preemptor`, as `decision` says."""

    decision: str
    time: datetime
    pod: PodRef
    node: str
    preemptor: PodRef


class Event(Struct, frozen=True):
    """A decision or what came of it. Give `cursor` to `subscribe` to carry on after it."""

    id: str
    type: str
    subject: str
    """The pod, as NAMESPACE/NAME."""
    data: Decision | BindResult | Preemption | WaitChange
    cursor: str


class Feed(Struct, frozen=True):
    """A durable subscription: the NATS consumer `name` of `stream`."""

    name: str
    stream: str
    waiting: int
    unacknowledged: int


class Feeds(Struct, frozen=True):
    items: list[Feed]


class Problem(Struct, frozen=True):
    """Why a request was refused. The message begins with the parameter at fault, if one is."""

    error: str


State = Literal["unschedulable", "preempting", "error", "binding", "gated", "undecided"]


class PendingPod(Struct, frozen=True):
    pod: PodRef
    created: datetime
    decision: str | None
    """The id of its latest decision."""
    message: str | None
    nominated: str | None


class PendingGroup(Struct, frozen=True):
    state: State
    causes: list[str]
    """The reasons or the message of a refusal, the gates, or the scheduler yet to decide."""
    count: int
    pods: list[PendingPod]
    """The pods that have waited longest."""


class WaitingPod(Struct, frozen=True):
    pod: PodRef
    since: datetime | None
    """When it was created. None for a pod from a file that does not say."""
    diagnosis: Diagnosis | None
    """Only if it differs from its group's, which then has the same code."""


class Diagnosed(Struct, frozen=True):
    """The pods of one workload that have one cause. The words are those for the first pod."""

    namespace: str
    name: str
    """Such as deploy/web, or the name of a pod that has no controller."""
    since: datetime | None
    diagnosis: Diagnosis | None
    """None if a node can take them."""
    advice: Advice | None
    pods: list[WaitingPod]
    """The longest wait first."""
    message: str | None = None
    """What their scheduler wrote in the PodScheduled condition."""
    scheduler: str | None = None
    """Their schedulerName. None if there are no pods."""


class Pending(Struct, frozen=True):
    """The answer of /v1/pending."""

    count: int
    """Counts every waiting pod, even if only the largest groups are listed."""
    groups: list[PendingGroup]
    """By the reasons in Berth's latest decisions, whatever their age. Only the api gives these."""
    as_of: datetime | None = None
    """None if there was no state to diagnose. `notes` then says why."""
    namespace: str | None = None
    diagnoses: list[Diagnosed] = []
    """Every waiting pod, the longest wait first."""
    others: list[Diagnosed] = []
    """Workloads whose pods cannot be created, and pods that have a node but do not start."""
    notes: list[str] = []


class Counts(Struct, frozen=True):
    """Each observed placement is in exactly one."""

    first_or_tied: int = 0
    lower: int = 0
    infeasible: int = 0
    infeasible_by_order: int = 0
    """Infeasible as seen, but perhaps not in the order in which the scheduler decided."""
    unjudged: int = 0


class Disagreement(Struct, frozen=True):
    decision: str
    pod: PodRef
    node: str
    objections: list[str]


class UnsupportedPod(Struct, frozen=True):
    pod: PodRef
    fields: list[str]


class KubernetesVersions(Struct, frozen=True):
    """Each is like `1.36`, or empty if the service that knows it does not answer."""

    configured: str = ""
    """The version whose scores Berth gives now."""
    server: str = ""

    @property
    def differ(self) -> bool:
        return bool(self.configured and self.server) and self.configured != self.server


class Report(Struct, frozen=True):
    """The answer of /v1/report. Each list is cut to its first hundred entries."""

    placements: Counts
    infeasible: list[Disagreement]
    unsupported_count: int
    unsupported: list[UnsupportedPod]
    kubernetes: KubernetesVersions = KubernetesVersions()


class SetAside(Struct, frozen=True):
    """How many rows of one table Postgres refused, and the latest of them."""

    table: str
    rows: int
    time: datetime
    about: str
    reason: str


class FailingWrites(Struct, frozen=True):
    """How often one kind of write failed in a namespace in the last `seconds`, and the latest."""

    namespace: str
    write: str
    """`bind` for a Binding or the volume writes before it, or `evict` for a victim's delete.

    Or `unanswered`: that many Bindings have had no result for `seconds`, and `pod` is the oldest.
    """
    failures: int
    seconds: int
    pod: PodRef
    message: str


class System(Struct):
    """The answer of /v1/system."""

    version: str
    waiting_for: list[str]
    servers: dict[str, str]
    """The versions of `nats` and `postgres`, if they can be reached."""
    notes: list[str]
    """The notes of the latest decision."""
    set_aside: list[SetAside] = []
    failing_writes: list[FailingWrites] = []
    kubernetes: KubernetesVersions = KubernetesVersions()
    unread: dict[str, str] = {}
    """By kind, the permission that a service lacks for it."""


class JobProgress(Struct, frozen=True):
    """What a long job, such as a replay, reports while it runs."""

    done: int
    total: int
    what: str
    """Completes "12 of 80 ...", as "decisions replayed" does."""
