"""Odd values, and strategies that plant them in sound documents.

A longer run with new examples: FUZZ_EXAMPLES=20000 .venv/bin/pytest tests/fuzz --timeout=0
"""

import copy
import os
from functools import reduce
from operator import getitem

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**31, 2**63, -(2**63) - 1, 10**30, 1e308),
    *("", " ", "x", "-", "/", "%", "50%", "-5%", "1e999", "1e-999", "9Ei", "NaN", "inf", "²", "٣"),
    *(
        "\0",
        "\ud800",
        "\x1b[2J",
        "9" * 5000,
    ),
    *("0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59Z", "2026-01-01T00:00:00"),
    *([], [""], [[]], [{}], {}, {"": ""}, {"a": {}}, {"a": []}),
]


def fuzzing(quick_examples):
    chosen = os.environ.get("FUZZ_EXAMPLES")
    return settings(
        max_examples=int(chosen or quick_examples),
        derandomize=not chosen,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


def planted(document, path, value):
    changed = copy.deepcopy(document)
    reduce(getitem, path[:-1], changed)[path[-1]] = value
    return changed


def with_one_odd_value(document):
    """An odd value, or one from elsewhere in the document, in the place of one of its own."""
    paths = st.sampled_from(list(paths_in(document)))
    values = st.sampled_from(ODD_VALUES) | paths.map(lambda path: reduce(getitem, path, document))
    return st.builds(lambda path, value: planted(document, path, value), paths, values)


def made_of(*pieces):
    """Text that is nearly of a grammar, which reaches further into a parser than any text."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, piece, st.text(max_size=2)), max_size=14).map("".join)
