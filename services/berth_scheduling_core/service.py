"""Loads the configuration, then leads whenever it holds the lease."""

from typing import NoReturn

from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.config import installed_plugins
from berth.runtime.health import Health
from berth.runtime.retry import together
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
        leader = await Leader.take_over(log, config_file.config, plugins, consultant, metrics)
        await together(leader.run(health), config_file.follow(leader.configure))

    async with open_consultant(settings.config, settings.kubeconfig) as consultant:
        await lead(settings, health, term)
