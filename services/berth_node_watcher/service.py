"""Follows every kind, and appends what differs from the log."""

from contextlib import aclosing
from functools import partial
from typing import NoReturn

from berth.bus.appender import Appender
from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.bus.outbox import Outbox
from berth.bus.reader import read_ledger
from berth.events.types import Listing
from berth.kube.client import KubeClient
from berth.kube.watch import Follower
from berth.objects.kinds import KINDS, Kind
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth.runtime.settings import Settings
from berth_node_watcher.differ import Differ


async def serve(settings: Settings, health: Health) -> None:
    async with KubeClient(settings.kubeconfig) as client:
        await lead(settings, health, partial(_term, client, health))


async def _term(client: KubeClient, health: Health, log: Log) -> NoReturn:
    appender = await Appender.open(log, "cluster")
    ledger, reader = await read_ledger(log)
    await reader.close()
    await appender.append([Listing(tuple(KINDS))])
    outbox = Outbox(appender)
    differs = {name: Differ(kind, ledger.objects[name]) for name, kind in KINDS.items()}

    started = False

    async def follow(kind: Kind) -> None:
        nonlocal started
        async with aclosing(Follower(client, kind.path, health).notices()) as source:
            async for notices in source:
                for notice in notices:
                    for event in differs[kind.name].events(notice):
                        outbox.put(event)
                if not started and all(differ.synced for differ in differs.values()):
                    started = True
                    await outbox.drained()  # A new core takes "ready" to mean that the log is.
                    health.started()
                if outbox.full:
                    await outbox.drained()

    await together(outbox.run(), *map(follow, KINDS.values()))
