"""How a call to an extender fails."""

from typing import Literal

_TEXT_CHARACTERS_MAX = 500

Progress = Literal["unsent", "unanswered", "answered"]
"""An unanswered call may still take effect."""


class CallError(Exception):
    """The message is fit for a decision: short, printable, and free of secrets."""

    def __init__(self, message: str, progress: Progress = "answered") -> None:
        super().__init__(tidy(message))
        self.progress = progress


def tidy(text: str) -> str:
    """An extender's words, as Postgres, an Event and a terminal can all take them."""
    kept = "".join(c if c.isprintable() else " " for c in text[:_TEXT_CHARACTERS_MAX]).strip()
    return f"{kept} ..." if len(text) > _TEXT_CHARACTERS_MAX else kept
