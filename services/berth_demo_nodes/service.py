"""The demo-nodes service."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from berth.errors import UnavailableError
from berth.kube.client import KubeClient
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth_demo_nodes import devices, fleet, usage, workload
from berth_demo_nodes.kubelets import Kubelets, keep_nodes_ready
from berth_demo_nodes.objects import write

_log = structlog.get_logger()

_NODE_ROUND_SECONDS = 2
_POD_ROUND_SECONDS = 1
_WORKLOAD_STEP_SECONDS = 4
_NOT_READY_TAINT = "node.kubernetes.io/not-ready"


async def serve(settings: Settings, health: Health) -> None:
    async with KubeClient(settings.kubeconfig) as kube:
        await until_available(partial(_register_fleet, kube), health, "nodes")
        kubelets = Kubelets(kube, fleet.machines())
        keep_ready = partial(keep_nodes_ready, kube)
        await together(
            _repeat(keep_ready, _NODE_ROUND_SECONDS, health, "nodes"),
            _repeat(kubelets.run_and_report, _POD_ROUND_SECONDS, health, "pods"),
            _repeat(partial(usage.report, kube), usage.REPORT_SECONDS, health, "usage"),
            _run_workload(kube, health),
        )


async def _register_fleet(kube: KubeClient) -> None:
    for node in fleet.nodes():
        await write(kube, "POST", "/api/v1/nodes", node)
    await devices.publish(kube)


async def _repeat(
    one_round: Callable[[], Awaitable[None]], pause_seconds: float, health: Health, topic: str
) -> None:
    while True:
        await until_available(one_round, health, topic)
        await asyncio.sleep(pause_seconds)


async def _run_workload(kube: KubeClient, health: Health) -> None:
    await until_available(partial(_require_ready_nodes, kube), health, "workload")
    await until_available(partial(workload.create_deployments, kube), health, "workload")
    await until_available(partial(workload.create_gangs, kube), health, "workload")
    await until_available(partial(workload.create_vms, kube), health, "workload")
    health.started()
    for step in itertools.count():
        await asyncio.sleep(_WORKLOAD_STEP_SECONDS)
        try:
            await workload.change(kube, step)
            await workload.launch_vms(kube)
        except UnavailableError as error:
            # The step is skipped, not retried: someone may have deleted this step's namespace.
            _log.warning("skipped a change of the workload", reason=str(error))


async def _require_ready_nodes(kube: KubeClient) -> None:
    """The workload waits for this, or the demo would start with every pod unschedulable."""
    for node in await fleet.simulated_nodes(kube):
        if any(taint["key"] == _NOT_READY_TAINT for taint in node["spec"].get("taints", [])):
            raise UnavailableError("the controller manager has not yet seen the nodes become ready")
