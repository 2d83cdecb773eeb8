"""The CPU seconds that processes have used so far."""

from contextlib import suppress

import psutil


def own_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def tree_seconds(process):
    """With its descendants, living or ended: Postgres starts one for each connection."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = each.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
