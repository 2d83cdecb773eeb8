"""A decision, in the one JSON form that the feed, the API and the CLI share."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Outcome = Literal["scheduled", "unschedulable", "error", "observed"]
BindState = Literal["pending", "bound", "failed", "rejected"]


class PodRef(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Candidate(Struct, frozen=True, gc=False):
    """A feasible node, with its weighted score from each plugin that scored the pod."""

    node: str
    total: int
    scores: dict[str, int]


class Decision(Struct, frozen=True, gc=False):
    """One attempt to place a pod."""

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
