"""A refusal that waited out a burst meets a pod that has moved on. The API server is a stand-in."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.events.types import LOG_START
from berth.kube.client import Reply
from berth.runtime.health import Health
from berth_binder.announcer import Announcer
from berth_binder.bindings import Bindings
from berth_binder.lanes import Lanes
from tests.builders import decide, engine_with, node, pod


@pytest.mark.parametrize(
    ("later", "conditions"),
    [({"message": "still no"}, ["still no"]), ({"outcome": "scheduled", "node": "n"}, [])],
)
async def test_the_condition_follows_the_pods_latest_decision(later, conditions):
    engine = engine_with(node("n"), pod("big", "9"))
    first = replace(decide(engine, pod("big", "9")), time=datetime.now(UTC))
    for decision in (first, replace(first, id="later", **later)):
        engine.apply(engine.event(decision, LOG_START))
    sent, closed = {"PATCH": [], "POST": []}, asyncio.Queue()

    async def request(method, _path, body, **_):
        sent[method].append(body)
        return Reply(200, b"")

    client, health = SimpleNamespace(request=request), Health("test")
    outbox = SimpleNamespace(put=lambda event, urgent: closed.put_nowait(event))
    bindings = Bindings(client, health, gate=None)
    announcer = Announcer(client, health, bindings, engine.ledger, outbox, Lanes())
    running = asyncio.create_task(announcer.run())
    announcer.refuse(first, first.message)
    assert (await closed.get()).decision_id == first.id
    running.cancel()
    await asyncio.wait([running])
    assert [each["status"]["conditions"][0]["message"] for each in sent["PATCH"]] == conditions
    assert [each["note"] for each in sent["POST"]] == [first.message]
