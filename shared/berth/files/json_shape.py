"""Measures JSON without decoding it, since decoders recurse and build all that they read."""

import re
from itertools import accumulate
from typing import NamedTuple

_STRING = re.compile(rb'"[^"]*"?')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Shape(NamedTuple):
    depth: int
    values: int
    """An empty list or mapping counts as two."""


def json_shape(data: bytes) -> Shape:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Most strings are empty by now, and `replace` is far quicker than the pattern.
    structure = _STRING.sub(b"", unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b""))
    steps = structure.translate(_STEPS, b",")
    depth = max(accumulate(memoryview(steps).cast("b")), default=0)
    return Shape(depth, 1 + structure.count(b",") + steps.count(1))
