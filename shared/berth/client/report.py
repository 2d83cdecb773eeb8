"""The answer of /v1/report."""

from msgspec import Struct

from berth.model.decision import PodRef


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


class Report(Struct, frozen=True):
    """The lists are cut to their first hundred."""

    placements: Counts
    infeasible: list[Disagreement]
    unsupported_count: int
    unsupported: list[UnsupportedPod]
