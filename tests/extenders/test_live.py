"""The core and the binder with extenders, against a real API server and NATS."""

import asyncio
import itertools
import urllib.request

import pytest

from berth.bus.connection import connect
from berth.bus.framing import Cursor
from berth.bus.log import Log
from berth.bus.reader import Reader
from berth.engine.engine import Engine
from berth.events.core_order import CoreOrder
from berth.events.types import BindFinished, Changed, Configured, Decided, encode_events
from berth.runtime.health import Health
from berth.runtime.settings import Settings
from tests.builders import NODES, PODS, node, pod
from tests.e2e.cluster_views import events, node_of, wait_bound, wait_refused
from tests.extenders.server import HANG_UP, ExtenderServer, binding_through, pass_all, write_config
from tests.rig import free_port, wait_until
from tests.rig.services import Scheduling

QUICK = {"podInitialBackoffSeconds": 0.1, "podMaxBackoffSeconds": 0.5}


class Live:
    def __init__(self, services, nats_url, config_file):
        self.services, self._nats_url, self._config_file = services, nats_url, config_file

    def configure(self, *extenders):
        before = len(self.logged(Configured))
        write_config(self._config_file, *extenders, **QUICK)
        wait_until(lambda: len(self.logged(Configured)) > before)

    def batches(self):
        async def read():
            async with connect(self._nats_url, Health("test")) as bus:
                log = await Log.open(bus, Settings().log_max_bytes)
                return [batch async for batch in Reader(log, Cursor()).catch_up()]

        return asyncio.run(read())

    def logged(self, kind):
        return [e for batch in self.batches() for e in batch.events() if isinstance(e, kind)]

    def failed_binds(self):
        return [event.message for event in self.logged(BindFinished) if event.result == "failed"]

    def replay(self):
        """Recompute each decision from the log and its recorded replies."""
        engine, order, decisions = Engine(), CoreOrder(), []
        for event in itertools.chain.from_iterable(map(order.push, self.batches())):
            if isinstance(event, Decided):
                made = event.decision
                replies, subject = iter(made.extender_replies), engine.ledger.pods[made.pod.uid]
                again = engine.decide(subject, made.id, made.time, ask=lambda _, r=replies: next(r))
                assert (again.decision, list(replies)) == (made, [])
                decisions.append(made)
            engine.apply(event)
        return decisions


@pytest.fixture
def start(tmp_path, nats_server, api_server, request):
    def started(*extenders):
        file = write_config(tmp_path / "config.json", *extenders, **QUICK)
        services = Scheduling(tmp_path, nats_server, api_server, config=file).__enter__()
        request.addfinalizer(services.__exit__)
        return Live(services, nats_server.url, file)

    return started


def test_a_slow_extender_holds_up_only_decisions_and_its_replies_replay(start, kube, tmp_path):
    # A second server takes the same port, which must not go to a connection in between.
    scores = [{"Host": "b", "Score": 9}]
    with ExtenderServer(port=free_port(), prioritize=lambda _: scores) as extender:
        extender.verbs["filter"] = extender.slowly(pass_all)
        verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 1}
        entry = {"urlPrefix": extender.url, "httpTimeout": "2m", **verbs}
        kube.create_many(NODES, [node("a"), node("b")])
        live = start(entry)
        core = live.services.core
        secret = pod("first", "1")
        secret["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
        kube.create(PODS, secret)
        [asked] = wait_until(lambda: extender.sent_to("filter"))
        assert "hunter2" in str(asked)

        # Neither a fact nor a configuration may reach the decision that is under way.
        kube.patch(f"{NODES}/a", {"metadata": {"annotations": {"fresh": "yes"}}})
        kube.create(NODES, node("late"))
        wait_until(lambda: "late" in [event.object.name for event in live.logged(Changed)])
        for count, weight in enumerate((2, 3), 2):  # Each takes over a second: a lease lasts three.
            write_config(tmp_path / "config.json", entry | {"weight": weight}, **QUICK)
            wait_until(lambda n=count: core.log_file.read_text().count("configuration loaded") == n)
        assert core.waits() == []
        urllib.request.urlopen(f"http://127.0.0.1:{core.port}/healthz").close()
        extender.released.set()
        assert wait_bound(kube, "first") == "b"

        kube.create(PODS, pod("second", "1"))
        wait_bound(kube, "second")
        assert "fresh" in str(extender.sent_to("filter")[-1])
    kube.create(PODS, pod("third", "1"))
    refusal = wait_refused(kube, "third")
    assert refusal["reason"] == "SchedulerError"
    assert refusal["message"].startswith(f"extender {extender.url} failed to filter: ")
    with ExtenderServer(port=extender.server_port, filter=pass_all, prioritize=lambda _: 500):
        wait_bound(kube, "third")

    first, second, *_ = live.replay()
    assert (first.evaluated, first.candidates[0].scores[extender.url]) == (2, 90)
    assert (second.evaluated, second.candidates[0].scores[extender.url]) == (3, 270)
    assert "starting over" not in core.log_file.read_text()
    assert b"hunter2" not in encode_events(live.logged(object))


def test_room_is_given_up_only_when_a_bind_can_no_longer_land(start, kube, extender):
    bind = binding_through(kube)
    entry = {"urlPrefix": extender.url, "bindVerb": "bind", "httpTimeout": "1s"}
    kube.create(NODES, node("only", "1"))
    live = start(entry)

    def answer(*first, then):
        answers = itertools.chain(first, itertools.repeat(then))
        extender.verbs["bind"] = lambda request: next(answers)(request)
        extender.requests.clear()

    def place(name):
        kube.create(PODS, pod(name))
        wait_bound(kube, name)
        wait_until(lambda: name in str(events(kube, "Scheduled")))
        path = f"{PODS}/{name}"
        wait_until(
            lambda: "berth.dev/decision" in kube.get(path)["metadata"].get("annotations", {})
        )

    answer(lambda _: {"Error": "no device"}, then=bind)
    place("refused-once")
    refusals = [f"extender {extender.url} failed to bind: no device"]
    assert live.failed_binds() == refusals

    answer(then=lambda request: bind(request) and 500)
    place("bound-despite-an-error")
    answer(lambda _: HANG_UP, lambda _: {"Error": ""}, then=bind)
    place("cut-off-then-told-a-lie")

    # The first call hangs and its repeat is refused, yet the first lands in the end.
    answer(extender.slowly(bind), then=lambda _: {"Error": "busy"})
    kube.create(PODS, pod("late", "1"))
    wait_until(lambda: len(extender.requests) >= 2)
    kube.create(PODS, pod("rival", "1"))
    assert "Insufficient cpu" in wait_refused(kube, "rival")["message"]
    extender.released.set()
    wait_until(lambda: "default/late" in str(events(kube, "Scheduled")))
    assert (node_of(kube, "rival"), live.failed_binds()) == (None, refusals)

    # A new binder cannot know what the last one sent, so even a refused connection is no answer.
    live.configure(down := entry | {"urlPrefix": f"http://127.0.0.1:{free_port()}"})
    live.services.binder.kill()
    kube.create(PODS, pod("inherited"))
    wait_until(lambda: "inherited" in [event.decision.pod.name for event in live.logged(Decided)])
    live.services.binder.start()
    wait_until(lambda: live.services.binder.log_file.read_text().count("connection refused") > 1)
    assert live.failed_binds() == refusals
    kube.create(PODS, pod("never-sent"))
    assert wait_refused(kube, "never-sent")["message"].endswith("to bind: connection refused")

    live.configure(down | {"ignorable": True})
    assert wait_bound(kube, "inherited") == wait_bound(kube, "never-sent") == "only"


def test_the_stage_and_worker_dialect(start, kube, extender):
    uids = {name: kube.create(NODES, node(name, "1"))["metadata"]["uid"] for name in "abc"}

    def without_a(request):
        kept = [worker for worker in request["Workers"]["items"] if worker["name"] != "a"]
        return {"Workers": {"items": kept}, "FailedWorkers": {uids["a"]: "wrong runtime"}}

    def preempt_on_b(request):
        [stage] = request["WorkerNameToVictims"][uids["b"]]["Stages"]
        return {"WorkerNameToMetaVictims": {uids["b"]: {"Stages": [{"UID": stage["uid"]}]}}}

    def bind(request):
        as_pod = {"PodName": request["StageName"], "PodUID": request["StageUID"]}
        return binding_through(kube)(as_pod | {"Node": request["Worker"]["name"]})

    extender.verbs.update(filter=without_a, preempt=preempt_on_b, bind=bind)
    extender.verbs["named"] = lambda request: {"WorkerNames": request["WorkerNames"]}
    extender.verbs["prioritize"] = lambda _: [{"Host": uids["c"], "Score": 10}]
    entry = {"urlPrefix": extender.url, "dialect": "flowline"}
    live = start(
        entry | {"filterVerb": "filter", "preemptVerb": "preempt", "bindVerb": "bind"},
        entry
        | {"filterVerb": "named", "prioritizeVerb": "prioritize"}
        | {"weight": 1, "nodeCacheCapable": True},
    )
    shape = {"cpu": "1", "labels": {"flow": "etl"}, "terminationGracePeriodSeconds": 0}
    uid = kube.create(PODS, pod("one", **shape))["metadata"]["uid"]
    assert wait_bound(kube, "one") == "c"
    kube.create(PODS, pod("two", **shape))
    assert wait_bound(kube, "two") == "b"
    kube.create(PODS, pod("urgent", "1", priorityClassName="system-cluster-critical"))
    assert wait_bound(kube, "urgent") == "b"

    stage = {"name": "one", "namespace": "default", "uid": uid, "labels": {"flow": "etl"}}
    stage |= {"state": "ready", "schedulerName": "berth", "priority": 0, "runtime": ""}
    stage |= {"workerUID": "", "workerHost": ""}
    by_uid = {"Stage": stage, "Workers": None, "WorkerNames": [uids["b"], uids["c"]]}
    assert extender.sent_to("named")[0] == extender.sent_to("prioritize")[0] == by_uid
    worker = {"name": "c", "uid": uids["c"], "labels": {"kubernetes.io/hostname": "c"}}
    worker |= {"state": "ready", "hostname": "c", "runtimes": []}
    assert extender.sent_to("filter")[0]["Workers"]["items"][2] == worker
    assert extender.sent_to("bind")[0] == {"StageName": "one", "StageUID": uid, "Worker": worker}
    assert live.replay()[0].reasons == {"wrong runtime": 1}
