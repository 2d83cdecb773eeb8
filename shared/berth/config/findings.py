"""Collects all that is wrong with a file, so that one message can name it."""

from collections.abc import Iterable
from difflib import get_close_matches

from berth.errors import InputError


class Findings:
    def __init__(self, source: str) -> None:
        self._source = source
        self._problems: dict[str, list[str]] = {}
        """The fields at which each problem shows."""
        self._unused: dict[str, None] = {}

    def problem(self, field: str, text: str) -> None:
        self._problems.setdefault(text, []).append(field)

    def unknown(self, field: str, what: str, name: str, known: Iterable[str]) -> None:
        by_lower = {candidate.lower(): candidate for candidate in known}
        nearest = [by_lower[match] for match in get_close_matches(name.lower(), by_lower, 2, 0.5)]
        hint = f" (nearest: {', '.join(nearest)})" if nearest else ""
        self.problem(field, f"unknown {what} {name!r}{hint}")

    def unused(self, setting: str) -> None:
        self._unused[setting] = None

    def notes(self) -> tuple[str, ...]:
        if not self._unused:
            return ()
        return (f"{self._source}: accepted, but of no effect in Berth: {', '.join(self._unused)}",)

    def raise_problems(self) -> None:
        lines = [_line(fields, text) for text, fields in self._problems.items()]
        if len(lines) == 1:
            raise InputError(f"{self._source}: {lines[0]}")
        if lines:
            raise InputError("\n  ".join([f"{self._source}: {len(lines)} problems:", *lines]))


def _line(fields: list[str], text: str) -> str:
    others = f" and {len(fields) - 1} more" if len(fields) > 1 else ""
    return f"{fields[0]}{others}: {text}" if fields[0] else text
