"""One scan, from the kubelet and sysfs to a NodeResourceTopology."""

import re
import socket

from berth.errors import InputError
from berth_topology_updater.node.aggregate import aggregate
from berth_topology_updater.node.kubelet_config import read_alignment
from berth_topology_updater.node.pod_resources import ask_kubelet
from berth_topology_updater.node.report import Manifest, report
from berth_topology_updater.node.settings import ALL_NAMESPACES, ScanSettings
from berth_topology_updater.node.state_files import assigned_cpus
from berth_topology_updater.node.sysfs import read_zones

_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


async def scan(settings: ScanSettings) -> Manifest:
    """Whole, or a ScanError. Everything is read anew, so what appears later is seen."""
    name = node_name(settings)
    offer, pods = await ask_kubelet(settings.socket)
    if settings.scan_namespace == ALL_NAMESPACES:
        counted, other_cpus = pods, assigned_cpus(settings.kubelet_dir)
    else:
        counted = {pod: pods[pod] for pod in pods if pod.namespace == settings.scan_namespace}
        other_cpus = frozenset()
    inventory = aggregate(read_zones(settings.sysfs), offer, counted, other_cpus)
    return report(name, await read_alignment(settings), inventory, pods)


def node_name(settings: ScanSettings) -> str:
    name = settings.node_name or socket.gethostname().lower()
    if not _NODE_NAME.fullmatch(name):
        raise InputError(f"--node-name: {name!r} cannot be the name of a node")
    return name
