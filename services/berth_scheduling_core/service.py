"""Loads the configuration, then leads whenever it holds the lease."""

from functools import partial
from typing import NoReturn

from berth.bus.connection import Bus
from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.bus.status import ask_status
from berth.config import installed_plugins
from berth.errors import UnavailableError
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth_scheduling_core.config_file import ConfigFile
from berth_scheduling_core.consultant import open_consultant
from berth_scheduling_core.leader import Leader
from berth_scheduling_core.metrics import Metrics


async def serve(settings: Settings, health: Health) -> None:
    plugins = installed_plugins()
    config_file = ConfigFile(settings.config, observe_only=settings.observe)
    metrics = Metrics()

    async def term(log: Log) -> NoReturn:
        await until_available(partial(_check_watcher, log.bus), health, "watcher")
        leader = await Leader.take_over(log, config_file.config, plugins, consultant, metrics)
        await together(leader.run(health), config_file.follow(leader.configure))

    async with open_consultant(settings.config, settings.kubeconfig) as consultant:
        await lead(settings, health, term)


async def _check_watcher(bus: Bus) -> None:
    """After a spell in which all of Berth was down, the log still says "synced", but is stale."""
    if await ask_status(bus, ["node-watcher"]):
        raise UnavailableError("node-watcher has not finished listing the cluster")
