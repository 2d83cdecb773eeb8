"""The answer of /v1/pending."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from berth.model.decision import PodRef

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
    """Those that have waited longest."""


class Pending(Struct, frozen=True):
    count: int
    """Of all pods, even if only the largest groups are given."""
    groups: list[PendingGroup]
