"""Finds the processes of pods in /proc."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from berth.errors import UnavailableError
from berth_strategy_agent.cgroups import place_of

# Longer than a cgroup file with every v1 hierarchy, each nested in kind.
_FILE_MAX_BYTES = 16384
_PID_DIGITS_MAX = 10
_OUR_OWN_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Process(NamedTuple):
    pid: int
    command: str
    container_id: str = ""


Pods = dict[str, list[Process]]
"""By the UID in the pod's cgroup; each list is in order of PID."""


def scan(proc: Path) -> Pods:
    """Two small reads a process, with bare system calls: file objects would double the time."""
    pods: Pods = {}
    # A container's processes all have the same text.
    locate = cache(lambda text: place_of(text.decode(errors="replace")))
    with _opened(proc) as root:
        names = os.listdir(root)  # noqa: PTH208  (it is a descriptor)
        for pid in sorted(int(name) for name in names if name.isdecimal()):
            place = locate(_read(root, f"{pid}/cgroup"))
            if place is None:
                continue
            comm = _read(root, f"{pid}/comm")
            if comm or os.access(str(pid), os.F_OK, dir_fd=root):
                process = Process(pid, comm.strip().decode(errors="replace"), place.container_id)
                pods.setdefault(place.pod_uid, []).append(process)
    return pods


def parents(proc: Path, pods: Pods) -> dict[int, int]:
    """Apart from `scan`, because no strategy depends on them."""
    with _opened(proc) as root:
        return {
            process.pid: parent_in(_read(root, f"{process.pid}/stat"))
            for processes in pods.values()
            for process in processes
        }


def parent_in(stat: bytes) -> int:
    """0 if unreadable. The command before it is in brackets, and may hold anything."""
    _, bracket, rest = stat.rpartition(b")")
    fields = rest.split(maxsplit=2)
    readable = bracket and len(fields) > 1 and fields[1].isdigit()
    return int(fields[1]) if readable and len(fields[1]) <= _PID_DIGITS_MAX else 0


@contextmanager
def _opened(proc: Path) -> Iterator[int]:
    try:
        root = os.open(proc, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield root
        finally:
            os.close(root)
    except OSError as error:
        raise UnavailableError(f"cannot read {proc}: {error.strerror}") from error


def _read(root: int, path: str) -> bytes:
    try:
        file = os.open(path, os.O_RDONLY, dir_fd=root)
        try:
            return os.read(file, _FILE_MAX_BYTES)
        finally:
            os.close(file)
    except OSError as error:
        if error.errno in _OUR_OWN_FAULTS:
            raise  # Else every process would seem to have ended.
        return b""
