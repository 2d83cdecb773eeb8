"""The collector's own settings."""

from dataclasses import dataclass
from pathlib import Path

from berth.model.usage import REPORT_INTERVAL_SECONDS

SOURCES = ("auto", "koordinator", "metrics-api", "kubelet", "prometheus")

_PATIENCE_MIN_SECONDS = 10
_BUSY = 'node_cpu_seconds_total{mode!~"idle|iowait|steal"}'
_OF_PODS = '{container!="",container!="POD"}'


@dataclass(frozen=True, kw_only=True)
class UsageSettings:
    usage_source: str = "auto"
    usage_interval_seconds: int = REPORT_INTERVAL_SECONDS
    usage_sample_seconds: int = 20
    usage_average_seconds: int = 300
    kubelet_url: str | None = None
    kubelet_token_file: Path | None = None
    kubelet_ca_file: Path | None = None
    kubelet_insecure_tls: bool = False
    prometheus_url: str | None = None
    prometheus_token_file: Path | None = None
    prometheus_node_cpu: str = f"sum without (cpu, mode) (rate({_BUSY}[2m]))"
    prometheus_node_memory: str = "node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes"
    prometheus_pod_cpu: str = (
        f"sum by (namespace, pod) (rate(container_cpu_usage_seconds_total{_OF_PODS}[2m]))"
    )
    prometheus_pod_memory: str = (
        f"sum by (namespace, pod) (container_memory_working_set_bytes{_OF_PODS})"
    )

    @property
    def source(self) -> str:
        """An address says which source is meant."""
        if self.usage_source != "auto":
            return self.usage_source
        return "prometheus" if self.prometheus_url else "kubelet" if self.kubelet_url else "auto"

    @property
    def period_seconds(self) -> float:
        """From one sample to the next. A whole number of them makes an interval."""
        samples = max(1, round(self.usage_interval_seconds / self.usage_sample_seconds))
        return self.usage_interval_seconds / samples

    @property
    def patience_seconds(self) -> float:
        """The longest that one sample of all the nodes may take."""
        return max(self.usage_interval_seconds, _PATIENCE_MIN_SECONDS)
