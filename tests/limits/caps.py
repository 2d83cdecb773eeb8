"""Caps on a child's memory and processor time. Past one, it fails or is killed."""

import os
import resource
import subprocess

from tests.rig.up import BERTH

MIB = 2**20
MEMORY_BYTES = 1024 * MIB
CPU_SECONDS = 30
# Address space that is only reserved counts too, and these reserve some for each core.
FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}


def cap(pid, memory_bytes=MEMORY_BYTES):
    """0 is the calling process."""
    resource.prlimit(pid, resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def refusal_of(*arguments, stdin=subprocess.DEVNULL, memory_bytes=MEMORY_BYTES):
    """The one line with which `berth` refuses."""
    result = subprocess.run(
        [*BERTH, *map(str, arguments)],
        stdin=stdin,
        capture_output=True,
        text=True,
        env=os.environ | FEW_THREADS,
        preexec_fn=lambda: cap(0, memory_bytes),
    )
    assert (result.returncode, result.stdout) == (2, ""), result.stderr[-2000:]
    [line] = result.stderr.splitlines()
    return line
