"""Wait for a condition to give a true value, and return that value."""

import asyncio
import inspect
import time

POLL_S = 0.05


def wait_until(condition, timeout=60, what=None, poll_s=POLL_S):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _give_up_after(deadline, what or condition, value)
        time.sleep(poll_s)
    return value


async def async_wait_until(condition, timeout=60, what=None):
    """The condition may be plain or asynchronous."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _give_up_after(deadline, what or condition, value)
        await asyncio.sleep(POLL_S)


def _give_up_after(deadline, what, value):
    if time.monotonic() > deadline:
        raise AssertionError(f"gave up waiting for {what}; last saw {value!r}")
