"""The events. A tag carries its version: a change of meaning takes a new tag, and the old stays.

Each writer has one subject:

    cluster    node-watcher     WatcherStarted, Listing, Changed, Removed, Synced
    topology   topology-updater Listing, Changed, Removed, Synced
    usage      metrics-collector Changed, Removed
    decisions  scheduling-core  Configured, Decided, Waited, Advanced, Checkpoint
    binds      binder           BinderStarted, BindFinished, EvictionFinished, Announced
"""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from berth.errors import InputError
from berth.model.base import Value
from berth.model.config import Config
from berth.model.decision import Decision, PodRef
from berth.model.kinds import AnyObject
from berth.model.topology import SinceReport
from berth.model.wait import WaitChange

EVICTION_WITHDRAWN = "Eviction withdrawn"
"""Begins the message of a refused eviction that the binder never sent."""

Subject = Literal["cluster", "topology", "usage", "decisions", "binds"]


class Position(NamedTuple):
    """An event's place in the log."""

    sequence: int
    offset: int


LOG_START = Position(0, 0)


class Tagged(Value, frozen=True, tag_field="type"):
    pass


class WatcherStarted(Tagged, frozen=True, tag="watcher-started.v1"):
    """Changes no state. It stops the readers of 0.1.0, which do not know its tag.

    They would skip the fields that they do not know, and bind a pod without its devices.
    """


class Listing(Tagged, frozen=True, tag="listing.v1"):
    """The log's objects of these kinds may be stale until each kind is `Synced`."""

    kinds: tuple[str, ...]


class Synced(Tagged, frozen=True, tag="synced.v1"):
    kind: str
    unread: str = ""
    """Why the kind could not be listed, if so. The log then holds none of its objects."""


class Changed(Tagged, frozen=True, tag="changed.v1"):
    """An object is new, or differs from its last version in a field of the model."""

    object: AnyObject


class Removed(Tagged, frozen=True, tag="removed.v1"):
    kind: str
    key: str


class CoreEvent(Tagged, frozen=True):
    as_of: Position
    """The last event of another writer that the core had folded. It never decreases."""


class Configured(CoreEvent, frozen=True, tag="configured.v1"):
    config: Config


class Decided(CoreEvent, frozen=True, tag="decided.v1"):
    config_hash: str
    engine_version: str
    decision: Decision


class Waited(CoreEvent, frozen=True, tag="waited.v1"):
    """It is only a record: no decision depends on it, and replay does not make it again."""

    change: WaitChange


class Advanced(CoreEvent, frozen=True, tag="advanced.v1"):
    """No later decision rests on a state older than `as_of`."""


class OpenDecision(Value, frozen=True):
    """A decision that the binder has not finished with."""

    decision: Decision
    result: "BindFinished | None" = None


class Checkpoint(CoreEvent, frozen=True, tag="checkpoint.v1"):
    """Every fact up to `as_of` and every earlier decision, folded."""

    config: Config | None
    objects: tuple[AnyObject, ...]
    unsynced: tuple[str, ...] | None
    standing: tuple[Decision, ...]
    open: tuple[OpenDecision, ...]
    victims: tuple[str, ...]
    since_reports: dict[str, SinceReport] = {}
    """By node."""
    refused_victims: tuple[str, ...] = ()
    unread: dict[str, str] = {}
    waits: tuple[WaitChange, ...] = ()


class BinderStarted(Tagged, frozen=True, tag="binder-started.v1"):
    """Fences the previous binder, which may have sent any decision logged before this."""


class BindFinished(Tagged, frozen=True, tag="bind-finished.v1"):
    decision_id: str
    pod_uid: str
    time: datetime
    result: Literal["bound", "failed"]
    message: str = ""


class EvictionFinished(Tagged, frozen=True, tag="eviction-finished.v1"):
    """May be repeated by the next binder, if the decision was not yet announced."""

    decision_id: str
    victim: PodRef
    time: datetime
    result: Literal["deleted", "refused"]
    message: str = ""

    @property
    def is_withdrawn(self) -> bool:
        """`result` is a closed list in stored logs, so the message's fixed prefix is the code."""
        return self.message.startswith(EVICTION_WITHDRAWN)


class Announced(Tagged, frozen=True, tag="announced.v1"):
    """The pod's condition and Event are written: nothing remains to do for the decision."""

    decision_id: str


Event = (
    WatcherStarted
    | Listing
    | Synced
    | Changed
    | Removed
    | Configured
    | Decided
    | Waited
    | Advanced
    | Checkpoint
    | BinderStarted
    | BindFinished
    | EvictionFinished
    | Announced
)

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(list[Event])


def encode_events(events: list[Event]) -> bytes:
    return _encoder.encode(events)


def decode_events(body: bytes, where: str) -> list[Event]:
    try:
        return _decoder.decode(body)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{where} cannot be read: {error}. Did a newer version of Berth write it?"
        ) from error
