"""The core's state before it leads: the log, folded in the same order as the leader folded it."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Self

from berth.bus.log import Log
from berth.bus.reader import Reader
from berth.engine.engine import Engine
from berth.engine.plugin import Plugin
from berth.events.batch import Batch
from berth.events.core_order import CoreOrder
from berth.events.types import LOG_START

CHECKPOINT_EVENTS_MIN = 10_000
_PUT_OFF_FACTOR = 2


class CheckpointTrigger:
    """Counts what was logged since the last checkpoint, to say when the next one is due."""

    def __init__(self, log_limit_bytes: int) -> None:
        self.events = 0
        self._bytes = 0
        # Large events, such as extenders' replies, could fill the log before enough were counted.
        self._bytes_max = log_limit_bytes // 8

    def count_bytes(self, batch: Batch) -> None:
        if not batch.is_checkpoint:
            self._bytes += len(batch.body)

    def is_due(self, object_count: int, *, is_idle: bool) -> bool:
        """Decisions wait behind a checkpoint, so it is put off for a while if there may be any."""
        events_max = max(CHECKPOINT_EVENTS_MIN, object_count) * (1 if is_idle else _PUT_OFF_FACTOR)
        return self.events > events_max or self._bytes > self._bytes_max

    def reset(self) -> None:
        self.events = self._bytes = 0


@dataclass(frozen=True)
class Standby:
    engine: Engine
    order: CoreOrder
    reader: Reader
    trigger: CheckpointTrigger

    @classmethod
    async def from_checkpoint(cls, log: Log, plugins: Mapping[str, type[Plugin]]) -> Self:
        checkpoint, reader = await Reader.from_checkpoint(log)
        order = CoreOrder(checkpoint.as_of if checkpoint else LOG_START)
        return cls(Engine(checkpoint, plugins), order, reader, CheckpointTrigger(log.limit_bytes))

    async def fold(self, batches: AsyncIterator[Batch]) -> None:
        async for batch in batches:
            if batch.is_checkpoint:
                self.trigger.reset()  # No need to decode it: we have its state already.
                continue
            self.trigger.count_bytes(batch)
            for event in self.order.push(batch):
                self.engine.apply(event)
                self.trigger.events += 1
