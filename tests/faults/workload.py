"""Churn that keeps the cluster at the brim, where any decision on stale facts overfills a node."""

import asyncio
from contextlib import suppress

import aiohttp

from tests.builders import NODES, PODS, node, pod
from tests.faults.checker.cluster import node_of

PODS_TO_FILL = 120

_NODE_COUNT = 30
_NODE_MILLICORES = 4000
_SIZES_MILLICORES = (500, 500, 500, 1000, 1000, 1000, 1500)
_FREE_SHARE = 0.15
_WAITING_MAX = 30
_TICK_SECONDS = 0.1
_PODS_A_TICK = 10
_URGENT_SHARE = 0.03
_WITHDRAWALS_A_TICK = 0.05
_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def nodes():
    return [node(f"node-{n}", f"{_NODE_MILLICORES}m", "16Gi") for n in range(_NODE_COUNT)]


class Workload:
    """It talks to the API server directly, and repeats whatever gets no answer."""

    def __init__(self, stage, cluster, pod_dice, deletion_dice):
        self.created = 0
        self.stopping = False
        self._stage = stage
        self._cluster = cluster
        self._pod_dice = pod_dice
        self._deletion_dice = deletion_dice

    async def prepare(self):
        await self._send("POST", _PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
        await asyncio.gather(*map(self.create_node, self._cluster.nodes))

    async def churn(self):
        while not self.stopping:
            waiting = [p for p in self._cluster.pods.values() if not node_of(p)]
            arrivals = range(min(_PODS_A_TICK, _WAITING_MAX - len(waiting)))
            await asyncio.gather(
                asyncio.sleep(_TICK_SECONDS),
                *(self._create(self._next_pod()) for _ in arrivals),
                *map(self._delete, self._leavers(waiting)),
            )

    async def fill_up(self):
        """Enough of the smallest pods to take all room, so a leaked reservation strands one."""
        size = min(_SIZES_MILLICORES)
        names = {f"filler-{n}" for n in range(sum(self._free().values()) // size)}
        await asyncio.gather(*(self._create(_pod(name, size)) for name in names))
        return names

    async def recreate_pod(self, name):
        await self._send("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        await self._create(_pod(name, max(_SIZES_MILLICORES)))

    async def create_node(self, name):
        await self._send("POST", NODES, self._cluster.nodes[name])

    async def delete_node(self, name):
        await self._send("DELETE", f"{NODES}/{name}", {})

    def _next_pod(self):
        self.created += 1
        dice = self._pod_dice
        spec = {"priorityClassName": "urgent"} if dice.random() < _URGENT_SHARE else {}
        return _pod(f"pod-{self.created}", dice.choice(_SIZES_MILLICORES), **spec)

    def _leavers(self, waiting):
        dice, free = self._deletion_dice, self._free()
        leavers = [dice.choice(waiting)] if waiting and dice.random() < _WITHDRAWALS_A_TICK else []
        is_full = sum(free.values()) < _FREE_SHARE * _NODE_COUNT * _NODE_MILLICORES
        if is_full or (waiting and min(map(_millicores, waiting)) > max(free.values())):
            bound = [p for p in self._cluster.pods.values() if node_of(p)]
            leavers += dice.sample(bound, _PODS_A_TICK)
        return leavers

    def _free(self):
        free = dict.fromkeys(self._cluster.nodes, _NODE_MILLICORES)
        for placed in filter(node_of, self._cluster.pods.values()):
            free[node_of(placed)] -= _millicores(placed)
        return free

    async def _create(self, manifest):
        await self._send("POST", PODS, manifest)

    async def _delete(self, manifest):
        metadata = manifest["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        await self._send("DELETE", f"{PODS}/{metadata['name']}", options)

    async def _send(self, method, path, body):
        url = self._stage.kubernetes.url + path
        while True:
            with suppress(aiohttp.ClientError, OSError):
                async with self._stage.session.request(method, url, json=body) as answer:
                    text = await answer.text()
                if answer.ok or answer.status in (404, 409):
                    return
                # A server that is starting forbids pods whose priority class it has yet to load.
                assert answer.status >= 500 or answer.status in (403, 429), text
            await asyncio.sleep(0.2)


def _pod(name, millicores, **spec):
    # With no kubelet, nothing would finish a victim's graceful deletion.
    return pod(name, f"{millicores}m", "1Gi", terminationGracePeriodSeconds=0, **spec)


def _millicores(manifest):
    cpu = manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    return int(cpu.removesuffix("m")) if cpu.endswith("m") else 1000 * int(cpu)
