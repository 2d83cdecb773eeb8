"""topology-updater in its node role."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from berth.errors import UnavailableError
from berth.kube.client import KubeClient
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth.runtime.telemetry import meter
from berth_topology_updater.node.errors import ScanError
from berth_topology_updater.node.publishing import publish
from berth_topology_updater.node.scanning import scan
from berth_topology_updater.node.settings import ScanSettings
from berth_topology_updater.node.state_files import signal_changes

_log = structlog.get_logger()

_scans = meter.create_counter("berth_topology_scans", description="Whole scans, by outcome")
_failures = meter.create_counter(
    "berth_topology_scan_failures", description="Scans that published nothing, by what failed"
)


async def serve(settings: Settings, health: Health, scanning: ScanSettings) -> None:
    changed = asyncio.Event()
    async with KubeClient(settings.kubeconfig) as kube:
        one_round = partial(_scan_and_publish, None if settings.observe else kube, scanning)

        async def keep_current() -> None:
            while True:
                changed.clear()
                await until_available(one_round, health, "scan")
                health.started()
                with suppress(TimeoutError):
                    async with asyncio.timeout(scanning.scan_interval_seconds):
                        await changed.wait()

        await together(keep_current(), signal_changes(scanning.kubelet_dir, changed))


async def _scan_and_publish(kube: KubeClient | None, scanning: ScanSettings) -> None:
    try:
        report = await scan(scanning)
        written = kube is not None and await publish(kube, report)
    except UnavailableError as error:
        _failures.add(1, {"part": error.part if isinstance(error, ScanError) else "kubernetes"})
        raise
    _scans.add(1, {"outcome": "published" if written else "unchanged"})
    if written:
        _log.info("published the topology", zones=len(report["zones"]))
