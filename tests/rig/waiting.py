"""Wait for a condition to give a true value, and return that value."""

import asyncio
import inspect
import time

POLL_S = 0.05
# A costly condition is asked less often, or it would starve what it waits for.
_REST_FACTOR = 5
_REST_MAX_S = 1


def wait_until(condition, timeout=60, what=None, poll_s=POLL_S):
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        _give_up_after(deadline, what or condition, value)
        time.sleep(_rest(asked, poll_s))


async def async_wait_until(condition, timeout=60, what=None):
    """The condition may be plain or asynchronous."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _give_up_after(deadline, what or condition, value)
        await asyncio.sleep(_rest(asked, POLL_S))


def _rest(asked, poll_s):
    return max(poll_s, min(_REST_FACTOR * (time.monotonic() - asked), _REST_MAX_S))


def _give_up_after(deadline, what, value):
    if time.monotonic() > deadline:
        raise AssertionError(f"gave up waiting for {what}; last saw {value!r}")
