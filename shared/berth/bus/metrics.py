"""How full the log is, and how far behind this process reads."""

from berth.bus.log import Log
from berth.runtime.telemetry import gauge


class LogMetrics:
    def __init__(self) -> None:
        self.log: Log | None = None
        gauge("berth_log_fill_ratio", "The log's size, as a share of its limit.", self._fill)
        gauge("berth_log_lag_messages", "Messages of the log not read yet.", self._lag)

    def _fill(self) -> float | None:
        return self.log.size_bytes / self.log.limit_bytes if self.log else None

    def _lag(self) -> int | None:
        if self.log is None or not self.log.open_readers:
            return None
        return max(0, self.log.last_sequence - self.log.read_through.sequence)
