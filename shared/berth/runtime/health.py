"""What a service is waiting for, if anything."""

import structlog

_log = structlog.get_logger()


class Health:
    """Reasons to wait, by topic. A service with none is ready."""

    def __init__(self, service: str) -> None:
        self.service = service
        self.standing_by = False
        """Another replica holds the lease, and speaks for the service."""
        self._waits = {"start": "starting"}

    @property
    def waits(self) -> list[str]:
        """Empty when ready. "starting" is left out when there is a better reason."""
        reasons = [reason for topic, reason in self._waits.items() if topic != "start"]
        return list(dict.fromkeys(reasons or self._waits.values()))

    def wait_for(self, topic: str, reason: str) -> None:
        if self._waits.get(topic) != reason:
            if reason not in self._waits.values():
                _log.warning("waiting", reason=reason)
            self._waits[topic] = reason

    def clear(self, topic: str) -> None:
        if self._waits.pop(topic, None) is not None and not self._waits:
            _log.info("ready")

    def starting(self) -> None:
        """Forget what the last attempt's parts were waiting for."""
        self._waits = {"start": "starting"}

    def started(self) -> None:
        self.clear("start")
