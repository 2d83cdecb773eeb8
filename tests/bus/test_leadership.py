"""Two replicas of a service, in one process."""

import asyncio

from berth.bus.appender import Appender
from berth.bus.connection import connect
from berth.bus.leadership import lead_warm
from berth.bus.log import Log
from berth.bus.status import ask_status
from berth.events.types import Changed
from berth.model.node import Node
from berth.runtime.health import Health
from berth.runtime.settings import Settings
from tests.rig import async_wait_until


class Replica:
    def __init__(self, url):
        self.health = Health("binder")
        self.nodes_when_elected = None
        self.task = asyncio.create_task(lead_warm(Settings(nats_url=url), self.health, self._term))

    async def _term(self, log, election):
        self.log = log
        ledger, _ = await election.keep_ledger()
        self.nodes_when_elected = list(ledger.nodes)
        self.health.wait_for("work", "at work")
        await asyncio.Future()

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])


async def test_a_standby_is_ready_and_silent_and_has_read_the_log_when_elected(nats_server):
    async with connect(nats_server.url, Health("test")) as bus:
        facts = await Appender.open(log := await Log.open(bus, 2**26), "cluster")
        first = Replica(nats_server.url)
        await async_wait_until(lambda: first.nodes_when_elected == [])
        second = Replica(nats_server.url)
        await async_wait_until(lambda: second.health.waits == [])
        await facts.append([Changed(Node("meanwhile"))])
        await async_wait_until(lambda: second.log.read_through.sequence == log.appended_through)
        assert second.nodes_when_elected is None
        assert await ask_status(bus, ["binder"]) == ["binder: at work"]

        await first.stop()
        assert await async_wait_until(lambda: second.nodes_when_elected) == ["meanwhile"]
        await second.stop()
