"""From a pod's creation to its bind, while pods arrive at a steady pace."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench import workloads
from tests.bench.arrivals import Arrivals
from tests.bench.end_to_end import BOUND, rate, wait_for_binds
from tests.bench.results import percentile
from tests.builders import PODS

_CREATORS = 32


def steady(clusters, scheduler_type, pods_a_second):
    """For 20 seconds, at the default size."""
    first, *pods = workloads.pods("plain", range(clusters.size.few * pods_a_second // 100 + 2))
    with (
        clusters.copy_of("empty") as (api_server, folder, _),
        Arrivals(api_server, PODS, BOUND) as binds,
        scheduler_type(folder, api_server),
    ):
        # Only a bind proves that the scheduler has finished starting.
        api_server.client.create(PODS, first)
        wait_for_binds(binds, 1)
        sent = _create_steadily(api_server.client, pods, pods_a_second)
        wait_for_binds(binds, len(pods) + 1)
    bound = binds.by_name()
    waits_ms = [1000 * (bound[name] - at) for name, at in sent.items()]
    return {
        "p99_ms": percentile(waits_ms, 99),
        "p50_ms": percentile(waits_ms, 50),
        "created_per_s": rate(sorted(sent.values())),
    }


def _create_steadily(kube, pods, pods_a_second):
    """When each request was sent, by name. A slow answer does not hold back the next pod."""

    def create(manifest):
        sent = time.monotonic()
        return kube.create(PODS, manifest)["metadata"]["name"], sent

    began, creations = time.monotonic(), []
    with ThreadPoolExecutor(_CREATORS) as pool:
        for number, manifest in enumerate(pods):
            time.sleep(max(0, began + number / pods_a_second - time.monotonic()))
            creations.append(pool.submit(create, manifest))
    return dict(each.result() for each in creations)
