"""A client of the kubelet's PodResources socket."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from berth_topology_updater.node import wire
from berth_topology_updater.node.errors import ScanError
from berth_topology_updater.node.holdings import Device, Holding, MemoryBlock, PodName, Pods

TIMEOUT_SECONDS = 10
_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 2**20),
    # The default is the socket's path, which Go's HTTP/2 server may refuse as a host name.
    ("grpc.default_authority", "localhost"),
    # Or a new channel would inherit the backoff of the last one.
    ("grpc.use_local_subchannel_pool", 1),
)
_SETTLE_SECONDS = 0.1
_SETTLE_TRIES_MAX = 5


async def ask_kubelet(socket: Path) -> tuple[Holding, Pods]:
    """What the node has to give, in use or not, and what each pod holds."""
    _require_socket(socket)
    async with grpc.aio.insecure_channel(f"unix:{socket.absolute()}", _OPTIONS) as channel:
        try:
            pods = await _settled_pods(channel)
            reply = await _call(channel, "GetAllocatableResources")
            return _holding([wire.AllocatableReply.FromString(reply)]), pods
        except grpc.aio.AioRpcError as error:
            why = f"{error.code().name.lower().replace('_', ' ')} ({error.details()})"
            raise ScanError("socket", f"cannot ask the kubelet at {socket}: {why}") from error
        except DecodeError as error:
            raise ScanError("socket", f"{socket} does not answer as a kubelet does") from error


def _require_socket(socket: Path) -> None:
    """gRPC's own words for these two say little."""
    try:
        socket.stat()
    except OSError as error:
        problem = f"cannot find the kubelet's socket {socket}: {error.strerror}"
        raise ScanError("socket", f"{problem}; see --pod-resources-socket") from error
    if not os.access(socket, os.W_OK):
        raise ScanError("socket", f"may not use the kubelet's socket {socket}; it is root's")


async def _settled_pods(channel: grpc.aio.Channel) -> Pods:
    """The kubelet lists a pod just before admitting it, when the pod seems to hold nothing."""
    pods = await _pods(channel)
    for _ in range(_SETTLE_TRIES_MAX):
        await asyncio.sleep(_SETTLE_SECONDS)
        earlier, pods = pods, await _pods(channel)
        if pods.keys() <= earlier.keys():
            break
    return pods


async def _pods(channel: grpc.aio.Channel) -> Pods:
    listed = wire.ListReply.FromString(await _call(channel, "List")).pod_resources
    # A pod that is ending may share its name with its replacement.
    containers: dict[PodName, list[Any]] = {}
    for pod in listed:
        containers.setdefault(PodName(pod.namespace, pod.name), []).extend(pod.containers)
    return {name: _holding(containers[name]) for name in sorted(containers)}


async def _call(channel: grpc.aio.Channel, method: str) -> bytes:
    call: Any = channel.unary_unary(f"/{wire.SERVICE}/{method}")
    reply: bytes = await call(b"", timeout=TIMEOUT_SECONDS)
    return reply


def _holding(messages: Iterable[Any]) -> Holding:
    cpus: set[int] = set()
    devices: dict[Device, frozenset[int]] = {}
    memory: list[MemoryBlock] = []
    for message in messages:
        cpus.update(message.cpu_ids)
        for entry in message.devices:
            for device in (Device(entry.resource_name, each) for each in entry.device_ids):
                devices[device] = devices.get(device, frozenset()).union(_zones(entry))
        memory += (MemoryBlock(m.memory_type, m.size, _zones(m)) for m in message.memory if m.size)
    return Holding(frozenset(cpus), devices, tuple(memory))


def _zones(entry: Any) -> tuple[int, ...]:
    return tuple(node.ID for node in entry.topology.nodes)
