"""One scheduler works through a backlog on a fresh API server."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from berth.client import Client
from tests.audit import overfilled_nodes
from tests.bench import workloads
from tests.bench.arrivals import Arrivals
from tests.builders import NODES, PODS
from tests.rig import ApiServer, wait_until
from tests.rig.kube_scheduler import KubeScheduler
from tests.rig.up import Up

_EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
# kube-scheduler drops Events that it cannot write, so their end has to be found by silence.
_EVENT_SILENCE_S = 10
_RUN_MAX_S = 900


class Run(NamedTuple):
    pods_per_s: float
    last_event_s: float
    events: int


@contextmanager
def berth(folder, api_server, pod_count):
    with Up(folder, "--kubeconfig", api_server.kubeconfig) as up:
        yield
        stored = Client(up.url).decisions
        wait_until(lambda: sum(decision.bind == "bound" for decision in stored()) == pod_count)


@contextmanager
def kube_scheduler(folder, api_server, _):
    config = {"profiles": [{"schedulerName": "berth"}]}
    with KubeScheduler(folder, api_server, config):
        yield


SCHEDULERS = {"Berth": berth, "kube-scheduler": kube_scheduler}


def run(scheduler, case, node_count, pod_count):
    with tempfile.TemporaryDirectory() as scratch, ApiServer(Path(scratch)) as api_server:
        kube = api_server.client
        kube.create_many(NODES, workloads.nodes(node_count))
        kube.create_many(PODS, workloads.pods(case, range(pod_count)))
        with (
            Arrivals(api_server, PODS, "spec.nodeName!=") as binds,
            Arrivals(api_server, _EVENTS, "reason=Scheduled") as events,
            SCHEDULERS[scheduler](Path(scratch), api_server, pod_count),
        ):
            wait_until(lambda: len(binds.times) == pod_count, _RUN_MAX_S)
            wait_until(lambda: _ended(events.times, pod_count, binds.times[-1]), _RUN_MAX_S)
        assert overfilled_nodes(kube.list(NODES), kube.list(PODS)) == []
    first = binds.times[0]
    return Run(
        (pod_count - 1) / (binds.times[-1] - first), events.times[-1] - first, len(events.times)
    )


def _ended(times, expected, last_bind):
    latest = max([last_bind, *times[-1:]])
    return len(times) >= expected or time.monotonic() - latest > _EVENT_SILENCE_S
