"""A binder in this process, with a stand-in for the API server and clocks that a test can move."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.events.types import LOG_START, Changed
from berth.kube.reply import Reply
from berth.runtime.health import Health
from berth.runtime.retry import Backoff, together
from berth_binder import bindings, kube_events, sender, status_reporter, write_health
from berth_binder.binder import Binder
from berth_binder.bindings import Bindings
from tests.builders import decide, engine_with, node, pod, read
from tests.rig import async_wait_until


class StandIn:
    def __init__(self):
        self.engine = engine_with(node("n"))
        self.ledger, self.health = engine_with(node("n")).ledger, Health("test")
        self.elapsed_s, self.wall_offset_s = 0, 0
        self.requests, self.logged = [], []
        self.replies = {}
        """By "METHOD resource", such as "POST binding": a status with a message, or a Future."""
        self.stored = {}
        """What a read finds, by pod name."""
        self._events = asyncio.Queue()
        self.health.started()
        self.api = sender.ApiServer(
            self,
            write_health.OutageDetector(self, self.health),
            write_health.FailingWrites(),
            write_health.SlowWrites(),
            lambda: asyncio.sleep(0),
        )

    def start(self):
        binder = Binder(self.api, Bindings(self.api, self.ledger), self.ledger, self)
        self.running = asyncio.create_task(
            together(binder.run(self._batches()), self.api.outage.run())
        )

    async def stop(self):
        assert self.running.cancel(), self.running.exception()
        await asyncio.wait([self.running])

    def decision(self, name, cpu="1", namespace="default", **changes):
        manifest = pod(name, cpu, namespace=namespace)
        self.engine.apply(Changed(read(manifest)))
        self.ledger.apply(Changed(read(manifest)))
        self.stored.setdefault(name, {"metadata": {"uid": name}})
        return replace(decide(self.engine, manifest), **{"time": self.now(), **changes})

    def log(self, *events):
        self._events.put_nowait(events)

    def decide(self, *arguments, **changes):
        decision = self.decision(*arguments, **changes)
        self.log(self.engine.event(decision, LOG_START))
        return decision

    async def first(self, kind, decision):
        def find():
            return [e for e in self.logged if isinstance(e, kind) and e.decision_id == decision.id]

        return (await async_wait_until(find))[0]

    def sent(self, what):
        return [body for kind, body in self.requests if kind == what]

    def conditions(self):
        written = [body["status"]["conditions"][0] for body in self.sent("PATCH status")]
        return [each["message"] for each in written if each["type"] == "PodScheduled"]

    def now(self, _zone=UTC):
        return datetime.now(UTC) + timedelta(seconds=self.elapsed_s + self.wall_offset_s)

    def put(self, event, urgent=True):
        self.logged.append(event)
        self.log(event)

    def put_together(self, events):
        self.logged += events
        self.log(*events)

    def refusal(self, _request, reply):
        return reply.message

    async def request(self, method, path, body=None, **_):
        parts = path.split("/")
        what = f"{method} {next(r for r in ('binding', 'status', 'events', 'pods') if r in parts)}"
        self.requests.append((what, body))
        if reply := self.replies.get(what):
            status, message = await reply if asyncio.isfuture(reply) else reply
            return Reply(status, json.dumps({"message": message}).encode())
        if method == "GET" and parts[-1] not in self.stored:
            return Reply(404, b"")
        return Reply(200, json.dumps(self.stored.get(parts[-1], {})).encode())

    async def _batches(self):
        while events := await self._events.get():
            yield SimpleNamespace(is_checkpoint=False, sequence=1, events=lambda e=events: e)


@pytest.fixture
async def stand_in(monkeypatch):
    stand_in = StandIn()
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + stand_in.elapsed_s)
    for module in (bindings, kube_events, sender, write_health):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(status_reporter, "datetime", stand_in)
    monkeypatch.setattr(status_reporter, "_RESYNC_SECONDS", 0.02)
    monkeypatch.setattr(write_health, "_PROBE_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(Backoff, "pause", lambda *_: asyncio.sleep(0.01))
    stand_in.start()
    yield stand_in
    await stand_in.stop()
