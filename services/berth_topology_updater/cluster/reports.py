"""How long ago each node's topology report was last seen to change."""

from collections.abc import Mapping


class ReportAges:
    def __init__(self) -> None:
        self._reports: dict[str, object] = {}
        self.changed_at: dict[str, float] = {}

    def take(self, reports: Mapping[str, object], now: float) -> None:
        if reports != self._reports:
            self.changed_at = {
                name: self.changed_at[name] if self._reports.get(name) == report else now
                for name, report in reports.items()
            }
            self._reports = dict(reports)
