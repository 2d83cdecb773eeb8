"""What the history knows of one pod."""

from typing import NamedTuple

from berth.explain.answer import Milestone
from berth.model.decision import Decision
from berth.model.pod import Pod


class Life(NamedTuple):
    pod: Pod
    """Its last version."""
    milestones: tuple[Milestone, ...] = ()
    attempts: tuple[Decision, ...] = ()
    attempt_count: int = 0

    def last(self, what: str) -> Milestone | None:
        return next((each for each in reversed(self.milestones) if each.what == what), None)
