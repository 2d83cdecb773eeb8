"""Logs the nodes' topology objects."""

from typing import NoReturn

from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.kube.client import KubeClient
from berth.mirror.mirror import Mirror
from berth.runtime.health import Health
from berth.runtime.settings import Settings


async def serve(settings: Settings, health: Health) -> None:
    async def term(log: Log) -> NoReturn:
        mirror = await Mirror.open(log, "topology")
        await mirror.run(client, health)

    async with KubeClient(settings.kubeconfig) as client:
        await lead(settings, health, term)
