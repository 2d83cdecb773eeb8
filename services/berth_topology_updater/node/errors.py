"""Why a scan failed."""

from typing import Literal

from berth.errors import UnavailableError

Part = Literal["socket", "sysfs", "config", "state", "zones"]


class ScanError(UnavailableError):
    """Any of these may pass: the kubelet may be restarting. `part` labels the metric."""

    def __init__(self, part: Part, message: str) -> None:
        super().__init__(message)
        self.part = part
