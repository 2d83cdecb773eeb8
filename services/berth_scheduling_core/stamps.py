"""Ids and times for decisions."""

import itertools
import secrets
import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Stamper:
    """Ids are UUIDv7: unique across logs and leaders, and in order within one leader's term."""

    def __init__(self) -> None:
        self._term = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
        self._counter = itertools.count(secrets.randbits(47))
        self._last_ms = 0

    def __call__(self) -> tuple[str, datetime]:
        ms = self._last_ms = max(self._last_ms, time.time_ns() // 10**6)
        decision_id = f"{ms >> 16:08x}-{ms & 0xFFFF:04x}-{self._term}-{next(self._counter):012x}"
        return decision_id, _EPOCH + timedelta(milliseconds=ms)
