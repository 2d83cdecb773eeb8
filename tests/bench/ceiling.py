"""The most that the API server allows: blind binds, with no scheduler and no Events."""

import asyncio
import ssl

import aiohttp
import uvloop

from tests.bench.arrivals import Arrivals
from tests.bench.end_to_end import BOUND, rate, wait_for_binds
from tests.builders import PODS

_IN_FLIGHT = 64


def ceiling(clusters):
    with (
        clusters.copy_of("plain") as (api_server, _, count),
        Arrivals(api_server, PODS, BOUND) as binds,
    ):
        uvloop.run(_bind_all(api_server, count, clusters.size.nodes))
        wait_for_binds(binds, count)
    return {"pods_per_s": rate(binds.times)}


async def _bind_all(api_server, pod_count, node_count):
    numbers = iter(range(pod_count))
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=api_server.ca_file))
    headers = {"Authorization": f"Bearer {api_server.token}"}

    async def bind_some(session):
        for number in numbers:
            name, target = f"pod-{number}", {"name": f"node-{number % node_count}"}
            binding = {"metadata": {"name": name}, "target": target}
            async with session.post(f"{PODS}/{name}/binding", json=binding) as reply:
                answer = await reply.read()
                assert reply.ok, answer

    async with aiohttp.ClientSession(
        api_server.url, connector=connector, headers=headers
    ) as session:
        await asyncio.gather(*(bind_some(session) for _ in range(_IN_FLIGHT)))
