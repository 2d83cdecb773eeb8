"""When the next checkpoint is due."""

from berth.events.batch import Batch

EVENTS_MIN = 10_000


class CheckpointDebt:
    """What has been logged since the last checkpoint, none of which can be trimmed yet."""

    def __init__(self, log_limit_bytes: int) -> None:
        self.events = 0
        self._bytes = 0
        # Large events, such as extenders' replies, could fill the log before enough were counted.
        self._bytes_max = log_limit_bytes // 8

    def weigh(self, batch: Batch) -> None:
        if not batch.is_checkpoint:
            self._bytes += len(batch.body)

    def is_due(self, object_count: int) -> bool:
        return self.events > max(EVENTS_MIN, object_count) or self._bytes > self._bytes_max

    def settle(self) -> None:
        self.events = self._bytes = 0
