"""What the kubelet says that a pod holds, or that the node has to give."""

from dataclasses import dataclass
from typing import NamedTuple


class Device(NamedTuple):
    resource: str
    id: str


class MemoryBlock(NamedTuple):
    resource: str
    size_bytes: int
    zones: tuple[int, ...]


@dataclass(frozen=True)
class Holding:
    cpus: frozenset[int]
    devices: dict[Device, frozenset[int]]
    """Each with its zones."""
    memory: tuple[MemoryBlock, ...]


class PodName(NamedTuple):
    namespace: str
    name: str


Pods = dict[PodName, Holding]
