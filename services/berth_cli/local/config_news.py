"""What scheduling-core made of each change to the configuration file, from its log."""

import json
from collections.abc import Iterator
from pathlib import Path

_READ_BYTES_MAX = 2**20


class ConfigNews:
    """Tells only of what is logged after it was made."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._offset = log.stat().st_size

    def lines(self) -> Iterator[str]:
        if self._log.stat().st_size < self._offset:  # It was rotated.
            self._offset = 0
        with self._log.open("rb") as log:
            log.seek(self._offset)
            whole = [line for line in log.readlines(_READ_BYTES_MAX) if line.endswith(b"\n")]
        self._offset += sum(map(len, whole))
        for line in whole:
            if b'"event": "configuration ' in line:
                yield from _worded(line)


def _worded(line: bytes) -> Iterator[str]:
    try:
        entry = json.loads(line)
    except ValueError:
        return
    if entry["event"] == "configuration loaded":
        yield "; ".join([f"Configuration {entry['hash']} accepted", *entry["notes"]])
    elif "fault" in entry:
        fault = entry["fault"].replace(":\n  ", ": ").replace("\n  ", "; ")
        yield f"Configuration refused, and the old one stays: {fault}"
