"""The binder as a process, with a real API server. The test writes the other services' events."""

import pytest

from berth.bus.appender import Appender
from berth.bus.connection import connect
from berth.bus.framing import Cursor
from berth.bus.log import Log
from berth.bus.reader import Reader
from berth.events.types import LOG_START, BinderStarted, BindFinished, Changed, Removed
from berth.runtime.health import Health
from tests.builders import PODS, decide, engine_with, node, pod, read
from tests.e2e.cluster_views import node_of
from tests.rig import async_wait_until
from tests.rig.ledger import read_ledger
from tests.rig.services import Service


class Script:
    def __init__(self, log, kube):
        self.log, self.kube = log, kube

    async def write(self, subject, *events):
        await (await Appender.open(self.log, subject)).append(list(events))

    async def create(self, name, **spec):
        """The pod, and a decision that puts it on the node `n`."""
        created = self.kube.create(PODS, pod(name, **spec))
        await self.write("cluster", Changed(read(created)))
        engine = engine_with(node("n"))
        return engine.event(decide(engine, created), LOG_START)

    async def result(self, decided):
        await self.write("decisions", decided)
        return await async_wait_until(lambda: self.logged_result(decided))

    async def all_announced(self):
        ledger, reader = await read_ledger(self.log)
        await reader.close()
        return not ledger.open

    async def logged_result(self, decided):
        reader = Reader(self.log, Cursor())
        events = [event async for batch in reader.catch_up() for event in batch.events()]
        await reader.close()
        results = (event for event in events if isinstance(event, BindFinished))
        return next((r for r in results if r.decision_id == decided.decision.id), None)


@pytest.fixture
async def script(nats_server, kube):
    async with connect(nats_server.url, Health("test")) as bus:
        yield Script(await Log.open(bus, 2**26), kube)


@pytest.fixture
def binder(tmp_path, nats_server, api_server):
    url = nats_server.url_for("binder")
    return Service("binder", tmp_path, nats_url=url, kubeconfig=api_server.kubeconfig)


async def test_what_becomes_of_a_decision(script, kube, binder):
    await script.write("cluster", Changed(read(node("n"))))
    with binder:
        binder.wait_ready()

        landed = await script.create("reply-lost")
        kube.create(
            f"{PODS}/reply-lost/binding",
            {"metadata": {"name": "reply-lost"}, "target": {"name": "n"}},
        )
        assert (await script.result(landed)).result == "bound"

        stale = await script.create("reborn")
        kube.delete(f"{PODS}/reborn")
        kube.create(PODS, pod("reborn"))
        assert (await script.result(stale)).result == "failed"
        assert node_of(kube, "reborn") is None
        assert "conditions" not in kube.get(f"{PODS}/reborn")["status"]

        await script.write("cluster", Changed(read(node("n", unschedulable=True))))
        assert "n was cordoned" in (await script.result(await script.create("late"))).message
        daemon = await script.create("daemon", tolerations=[{"operator": "Exists"}])
        assert (await script.result(daemon)).result == "bound"

        await script.write("cluster", Removed("Node", "n"))
        assert "n is gone" in (await script.result(await script.create("later"))).message
        assert (node_of(kube, "late"), node_of(kube, "later")) == (None, None)

        await _a_replaced_binder_stops_at_its_successors_start(script, binder)


async def _a_replaced_binder_stops_at_its_successors_start(script, binder):
    """It still holds the lease and has nothing to append, so only the log can tell it."""
    await async_wait_until(script.all_announced)
    await script.write("binds", BinderStarted())
    await async_wait_until(lambda: "another binder has taken over" in binder.log_file.read_text())


async def test_a_binding_that_may_have_been_sent_is_never_withdrawn(
    script, kube, binder, api_server
):
    inherited = await script.create("inherited")
    await script.write("decisions", inherited)
    with binder:
        assert (await async_wait_until(lambda: script.logged_result(inherited))).result == "bound"

        await script.write("cluster", Changed(read(node("n"))))
        unanswered = await script.create("unanswered")
        api_server.stop()
        await script.write("decisions", unanswered)
        await async_wait_until(lambda: "cannot reach" in str(binder.waits()))
        await script.write("cluster", Removed("Node", "n"))
        api_server.start()
        assert (await async_wait_until(lambda: script.logged_result(unanswered))).result == "bound"
        assert node_of(kube, "unanswered") == "n"
