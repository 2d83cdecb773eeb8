"""How the log's batches lie in the table `blocks`. This is a stored format.

A batch of one event would cost more in row and index than in data, and would not compress. So a row
holds consecutive batches end to end, which Postgres compresses and SQL can still read. The newest
few wait as small `OPEN` blocks until together they are worth one. A checkpoint is a block of its
own, compressed here with zstd, which makes it less than half the size.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import zstandard
from sqlalchemy import Row

from berth.events.batch import Batch, in_blocks
from berth.store.schema import blocks

# As far as lz4 looks back.
BLOCK_BYTES = 64 * 1024

CONTENTS = tuple(blocks.c["checkpoint", "sequences", "times", "subjects", "ends", "body"])
"""What `unpack` needs."""

COLUMN_TYPES = (
    *("int4", "int8", "int8", "timestamptz", "bool"),
    *("int8[]", "timestamptz[]", "text[]", "int4[]", "bytea", "int4"),
)
"""Of the rows that `pack` gives."""


def pack(log: int, batches: Iterable[Batch], era: int) -> Iterator[tuple[Any, ...]]:
    for run in in_blocks(batches, 4 * BLOCK_BYTES):
        first, body = run[0], b"".join(batch.body for batch in run)
        yield (
            *(log, first.sequence, run[-1].sequence, first.time, first.is_checkpoint),
            [batch.sequence for batch in run],
            [batch.time for batch in run],
            [batch.subject for batch in run],
            list(accumulate(len(batch.body) for batch in run)),
            zstandard.compress(body) if first.is_checkpoint else body,
            era,
        )


def unpack(row: Row[*tuple[Any, ...]]) -> list[Batch]:
    body = zstandard.decompress(row.body) if row.checkpoint else row.body
    bodies = (body[start:end] for start, end in pairwise([0, *row.ends]))
    return list(map(Batch, row.sequences, row.subjects, row.times, bodies))
