"""Gangs that compete for the racks of a small pool, beside the churn."""

import asyncio
from itertools import count

from berth_demo_nodes.definitions import schemaless_crd
from tests.faults.checker.cluster import node_of
from tests.faults.checker.gangs import by_gang, minimum_of
from tests.faults.nodes import POOL, RACK
from tests.gangs.builders import API_VERSIONS, REQUIRED, gang

NAMESPACE = "training"

_API_VERSION = API_VERSIONS["scheduler-plugins"]
_GROUPS = f"/apis/{_API_VERSION}/namespaces/{NAMESPACE}/podgroups"
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TICK_SECONDS = 0.4
_WAITING_MAX = 2
_URGENT_SHARE = 0.15
_WITHDRAWN_SHARE = 0.1


class Gangs:
    def __init__(self, env, cluster, rng):
        self.stopping = False
        self._env, self._cluster, self._rng = env, cluster, rng
        self._numbers = count()

    async def prepare(self):
        await self._env.create_namespace(NAMESPACE)
        definition = schemaless_crd(_API_VERSION, "PodGroup", "Namespaced")
        await self._env.send("POST", _DEFINITIONS, definition)

    async def churn(self):
        """A gang that is left short is never ended, so that the checker finds it."""
        while not self.stopping:
            waiting, running, broken = [], [], []
            for name, members in by_gang(self._cluster).items():
                bound = sum(bool(node_of(each)) for each in members)
                if len(members) < minimum_of(name):
                    broken.append(name)
                elif bound in (0, len(members)):
                    (running if bound else waiting).append(name)
            ending = [self._rng.choice(running)] if running and waiting else []
            ending += waiting[:1] * (self._rng.random() < _WITHDRAWN_SHARE)
            await asyncio.gather(
                *map(self._end, ending + broken),
                *[self._start()] if len(waiting) < _WAITING_MAX else (),
            )
            await asyncio.sleep(_TICK_SECONDS)

    async def _start(self):
        size, form = self._rng.randint(2, 5), self._rng.choice(("scheduler-plugins", "koordinator"))
        spec = {"priorityClassName": "urgent"} if self._rng.random() < _URGENT_SHARE else {}
        manifests = gang(
            f"gang-{next(self._numbers)}-of-{size}",
            size,
            form=form,
            topology={REQUIRED: RACK},
            namespace=NAMESPACE,
            cpu="2",
            nodeSelector={POOL: "gangs"},
            tolerations=[{"key": POOL, "operator": "Exists"}],
            terminationGracePeriodSeconds=0,
            **spec,
        )
        await asyncio.gather(
            *(
                self._env.create_pod(each)
                if each["kind"] == "Pod"
                else self._env.send("POST", _GROUPS, each)
                for each in manifests
            )
        )

    async def _end(self, name):
        pods = (self._env.delete_pod(NAMESPACE, f"{name}-{n}") for n in range(minimum_of(name)))
        await asyncio.gather(*pods)
        await self._env.send("DELETE", f"{_GROUPS}/{name}", {})
