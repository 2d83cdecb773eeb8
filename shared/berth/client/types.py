"""What the HTTP API answers with."""

from datetime import datetime

from msgspec import Struct

from berth.model.decision import BindState, Decision, PodRef


class StoredDecision(Decision, frozen=True, kw_only=True):
    """A decision, and how its bind went. `bind` is None if there was nothing to bind."""

    bind: BindState | None


class Page(Struct, frozen=True):
    """Decisions, newest first. `next` is the cursor of the older ones, if there are any."""

    items: list[StoredDecision]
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
    data: Decision | BindResult | Preemption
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
