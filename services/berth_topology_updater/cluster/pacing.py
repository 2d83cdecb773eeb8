"""When to make a label pass: after a change, after a failure and on a period."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from berth.tsc.hints import Hinter
from berth_topology_updater.cluster.labeller import Labeller

# Changes within one tick share a pass.
TICK_SECONDS = 0.25
_RETRY_FIRST_SECONDS = 1.0


async def keep_labels(
    labeller: Labeller, facts: Callable[[], Hinter | None], period_seconds: float
) -> NoReturn:
    """`facts` gives a copy of the cluster's state, or None while that is incomplete."""
    last, due, retry_seconds = None, 0.0, _RETRY_FIRST_SECONDS
    while True:
        await asyncio.sleep(TICK_SECONDS)
        hinter, periodic = facts(), time.monotonic() >= due
        if hinter is None or (hinter == last and not periodic):
            continue
        last = hinter
        if await labeller.run_pass(hinter, periodic=periodic):
            retry_seconds = _RETRY_FIRST_SECONDS
            due = time.monotonic() + period_seconds if periodic else due
        else:
            due = time.monotonic() + min(retry_seconds, period_seconds)
            retry_seconds = min(2 * retry_seconds, period_seconds)
