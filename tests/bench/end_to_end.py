"""One scheduler works through a backlog on a fresh API server."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil

from tests.audit import devices_given_twice, overfilled_nodes
from tests.bench import cpu, realistic
from tests.bench.arrivals import Arrivals
from tests.bench.schedulers import Berth, Upstream
from tests.builders import NODES, node
from tests.claims.builders import claims_in
from tests.rig import wait_until

BOUND = "spec.nodeName!="
RUN_MAX_S = 600
_PODS, _EVENTS = "/api/v1/pods", "/apis/events.k8s.io/v1/events"
# kube-scheduler drops Events that it cannot write, so their end has to be found by silence.
_EVENT_SILENCE_S = 30
_CHURN_INTERVAL_S = 0.5


def backlog(clusters, case, scheduler_type):
    with clusters.copy_of(case) as (api_server, folder, count), ExitStack() as stack:
        if case == "realistic":
            realistic.report_usage(api_server.client, clusters.size.nodes)
        scheduler = scheduler_type(folder, api_server)
        meter = _Meter(scheduler, api_server)
        binds = stack.enter_context(Arrivals(api_server, _PODS, BOUND, on_first=meter.start))
        events = stack.enter_context(Arrivals(api_server, _EVENTS, "reason=Scheduled"))
        if case == "preemption":
            victims = stack.enter_context(Arrivals(api_server, _PODS, BOUND, "DELETED"))
        if case == "churn":
            stack.enter_context(_node_churn(api_server.client))
        stack.enter_context(scheduler)
        wait_for_binds(binds, count)
        wait_until(lambda: _ended(events.times, count, binds.times[-1]), RUN_MAX_S)
        figures = meter.per_pod(count) | {
            "pods_per_s": rate(binds.times),
            "last_event_s": max(events.times, default=binds.times[0]) - binds.times[0],
            "events_dropped": max(0, count - len(events.times)),
        }
        if case == "preemption":
            # Choosing the victims is the work, and all of it may come before the first bind.
            figures["pods_per_s"] = count / (binds.times[-1] - victims.times[0])
            figures["victims"] = len(victims.times)
        scheduler.check_records(count)
        if (case, scheduler_type) == ("plain", Berth):
            figures["replayed_per_s"] = scheduler.replay_rate()
        stack.close()
        assert overfilled_nodes(api_server.client.list(NODES), api_server.client.list(_PODS)) == []
        assert devices_given_twice(api_server.client.list(claims_in())) == []
    return figures


def judging_every_node(clusters):
    """kube-scheduler on the plain backlog. It is so slow that its first binds have to do."""
    count = clusters.size.few
    with (
        clusters.copy_of("plain") as (api_server, folder, _),
        Arrivals(api_server, _PODS, BOUND) as binds,
        Upstream(folder, api_server, percentageOfNodesToScore=100),
    ):
        wait_for_binds(binds, count)
    return {"pods_per_s": rate(binds.times[:count])}


def wait_for_binds(binds, count):
    wait_until(lambda: len(binds.times) >= count, RUN_MAX_S, f"{count} binds")


def rate(times):
    return (len(times) - 1) / (times[-1] - times[0])


def _ended(times, expected, last_bind):
    latest = max([last_bind, *times[-1:]])
    return len(times) >= expected or time.monotonic() - latest > _EVENT_SILENCE_S


class _Meter:
    """The scheduler's CPU, and that of the servers with which it shares the cores."""

    def __init__(self, scheduler, api_server):
        self._scheduler = scheduler
        self._servers = (api_server, api_server.etcd)

    def start(self):
        self._before = self._read()

    def per_pod(self, count):
        parts, servers = (
            {name: 1000 * (now[name] - before[name]) / count for name in now}
            for before, now in zip(self._before, self._read(), strict=True)
        )
        return {"cpu_ms": sum(parts.values()), "parts_cpu_ms": parts, "servers_cpu_ms": servers}

    def _read(self):
        servers = {each.name: cpu.own_seconds(psutil.Process(each.pid)) for each in self._servers}
        return self._scheduler.cpu_seconds(), servers


@contextmanager
def _node_churn(kube):
    """Each second a node joins and leaves. It is too small for any pod, so none is lost with it."""
    done = threading.Event()

    def churn():
        for number in itertools.count():
            kube.create(NODES, node(f"passing-{number}", "10m"))
            done.wait(_CHURN_INTERVAL_S)
            kube.delete(f"{NODES}/passing-{number}")
            if done.wait(_CHURN_INTERVAL_S):
                return

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            yield
        finally:
            done.set()
        churning.result()
