"""The whole system fills a cluster exactly, and does so again with each service killed midway."""

import asyncio
import json
from collections import Counter

import nats
import pytest

from berth.client import Client
from tests.audit import overfilled_nodes
from tests.builders import NODES, PODS, node, pod
from tests.e2e.cluster_views import events, node_of, unscheduled_condition
from tests.rig import async_wait_until
from tests.rig.up import Up

NODE_COUNT, PODS_A_NODE, EXTRA = 100, 4, 10
ROOM = NODE_COUNT * PODS_A_NODE


async def subscribe(url):
    """As a user would: no credentials, and none of Berth's code. Gives nodes by decision id."""
    bound = {}

    async def receive(message):
        data = json.loads(message.data)["data"]
        bound[data["decision"]] = data["node"]

    connection = await nats.connect(url)
    await connection.subscribe("berth.decisions.bound.>", cb=receive)
    await connection.flush()
    return connection, bound


def bindings(kube):
    return {
        item["metadata"]["annotations"]["berth.dev/decision"]: item["spec"]["nodeName"]
        for item in kube.list(PODS, fieldSelector="spec.nodeName!=")
    }


def waiting(kube):
    return kube.list(PODS, fieldSelector="spec.nodeName=,spec.schedulerName=berth")


def stored_bindings(up):
    stored = list(Client(up.url).decisions(outcome="scheduled"))
    return {item.id: item.node for item in stored} if {d.bind for d in stored} == {"bound"} else {}


@pytest.mark.parametrize(
    "killed", [None, "node-watcher", "scheduling-core", "binder", "recorder", "api"]
)
async def test_a_burst_fills_every_node_exactly(tmp_path, api_server, kube, killed):
    kube.create_many(NODES, [node(f"n{number}", "4", "8Gi") for number in range(NODE_COUNT)])
    foreign = kube.create(PODS, pod("foreign", "1m", schedulerName="someone-else"))
    offered = [pod(f"p{number}", "1", "2Gi") for number in range(ROOM + EXTRA)]
    with Up(tmp_path, "--kubeconfig", api_server.kubeconfig) as up:
        connection, heard = await subscribe(up.subscriber_url)
        # The last pods are held back, so the kill falls inside the burst on any machine.
        burst = asyncio.create_task(asyncio.to_thread(kube.create_many, PODS, offered[:-100]))
        await async_wait_until(lambda: len(heard) >= 50)
        if killed:
            up.child(killed).kill()
        await burst
        kube.create_many(PODS, offered[-100:])

        await async_wait_until(lambda: len(heard) >= ROOM and up.get("/readyz"), 120)
        await async_wait_until(
            lambda: sum(map(bool, map(unscheduled_condition, waiting(kube)))) == EXTRA
        )
        left_out = waiting(kube)
        assert len(left_out) == EXTRA
        for item in left_out:
            assert unscheduled_condition(item)["message"].startswith(
                "0/100 nodes are available: 100 Insufficient cpu, 100 Insufficient memory."
            )
        placed = bindings(kube)
        assert set(Counter(placed.values()).values()) == {PODS_A_NODE}
        assert heard == placed

        leaver = next(p for p in offered if node_of(kube, p["metadata"]["name"]))
        kube.delete(f"{PODS}/{leaver['metadata']['name']}")
        await async_wait_until(lambda: len(heard) > ROOM)
        assert len(waiting(kube)) == EXTRA - 1
        assert overfilled_nodes(kube.list(NODES), kube.list(PODS)) == []
        assert heard == placed | bindings(kube)
        await async_wait_until(lambda: stored_bindings(up) == heard, what="the history")

        await async_wait_until(lambda: len(events(kube, "Scheduled")) >= ROOM + 1, 120)
        announced = Counter(event["regarding"]["uid"] for event in events(kube, "Scheduled"))
        assert set(announced.values()) == {1}
        assert kube.get(f"{PODS}/foreign") == foreign
        await connection.close()
