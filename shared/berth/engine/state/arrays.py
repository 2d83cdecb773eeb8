"""The array types. Every array has one entry a row of the node table, vacant rows included."""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]
"""Counts and scores are whole numbers held as doubles, which divide far faster than integers."""

MAX_SCORE = 100


def only_rows(size: int, rows: list[int]) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[rows] = True
    return mask


def any_of(values: Mask | Numbers) -> bool:
    """Whether an entry is above 0, several times as fast as `any`."""
    return len(values) > 0 and values.item(values.argmax()) > 0


def divide_whole(dividend: Numbers, divisor: Numbers | float) -> Numbers:
    """Go's integer division, in place. Exact while the dividend is below 2**53."""
    dividend /= divisor
    return np.trunc(dividend, out=dividend)


def at_least_zero(values: Numbers) -> Numbers:
    """In place. NumPy compares with an array nearly three times as fast as with a number."""
    return np.maximum(values, filled(len(values), 0.0), out=values)


@lru_cache(maxsize=32)
def filled(size: int, value: float) -> Numbers:
    """The caller must not alter it."""
    return np.full(size, value)


def extremes(values: Numbers, among: Mask) -> tuple[float, float]:
    """The lowest and the highest, or zeros if `among` is empty."""
    chosen = values[among]
    # Finding the place takes half as long as `min` and `max` do.
    return (chosen.item(chosen.argmin()), chosen.item(chosen.argmax())) if len(chosen) else (0, 0)


def scale_to_highest(values: Numbers, feasible: Mask) -> Numbers:
    """0 to 100, in proportion to the highest value on a feasible node."""
    return divide_whole(values * MAX_SCORE, extremes(values, feasible)[1] or np.inf)


def stable_hash(text: str) -> int:
    """52 bits, the width of a double's fraction, the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest()
    return int.from_bytes(digest) >> 4
