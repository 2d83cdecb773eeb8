from typing import Annotated

from msgspec import Meta

from berth.engine.plugin import Args, Plugin


class DefaultPreemptionArgs(Args, frozen=True):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100

    def __post_init__(self) -> None:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError("the percentage and the absolute number cannot both be 0")


class DefaultPreemption(Plugin):
    """Switches on `berth.engine.preemption`, which runs the other plugins' filters."""

    args_type = DefaultPreemptionArgs
