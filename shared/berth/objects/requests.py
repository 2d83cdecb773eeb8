"""What a pod asks of a node: kube-scheduler's arithmetic over containers and overhead."""

from typing import NamedTuple

from berth.model.quantity import (
    CPU,
    HUGEPAGES_PREFIX,
    MEMORY,
    NANO,
    Resources,
    parse_all_nanos,
    round_all_up,
)
from berth.objects.pod_wire import Container, ContainerStatus, WirePod

Nanos = dict[str, int]

# So that pods which request nothing still spread out, scoring pretends that they ask for this.
_PADDING: Nanos = {CPU: NANO // 10, MEMORY: 200 * 2**20 * NANO}


class Requests(NamedTuple):
    """See the fields of `Pod` for what each means."""

    real: Resources
    padded: Resources
    containers_only: Resources | None


class _Demand(NamedTuple):
    nanos: Nanos
    keeps_running: bool


def pod_requests(pod: WirePod) -> Requests:
    demands = _demands(pod)
    overhead = parse_all_nanos(pod.spec.overhead, "spec.overhead")
    pod_level = {
        name: nanos
        for name, nanos in parse_all_nanos(
            pod.spec.resources.requests, "spec.resources.requests"
        ).items()
        if name in (CPU, MEMORY) or name.startswith(HUGEPAGES_PREFIX)
    }

    def total(padding: Nanos, overrides: Nanos) -> Resources:
        return round_all_up(_plus(_peak(demands, padding) | overrides, overhead))

    real = total({}, pod_level)
    padding = {name: n for name, n in _PADDING.items() if not (pod_level and name in real)}
    complete = all(CPU in demand.nanos and MEMORY in demand.nanos for demand in demands)
    padded = real if complete else total(padding, pod_level)
    return Requests(
        real=real,
        padded={name: n for name, n in padded.items() if n != real.get(name, 0)},
        containers_only=total(_PADDING, {}) if pod_level else None,
    )


def _demands(pod: WirePod) -> list[_Demand]:
    """Each container's requests, in the order in which the containers start."""
    statuses = {
        status.name: status
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
    }
    infeasible = any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in pod.status.conditions
    )

    def demand(container: Container, field: str, keeps_running: bool) -> _Demand:
        nanos = parse_all_nanos(container.resources.requests, f"{field}.resources.requests")
        if keeps_running and (status := statuses.get(container.name)):
            nanos = _during_resize(nanos, status, infeasible)
        return _Demand(nanos, keeps_running)

    return [
        demand(container, f"spec.initContainers[{index}]", container.is_sidecar)
        for index, container in enumerate(pod.spec.init_containers)
    ] + [
        demand(container, f"spec.containers[{index}]", True)
        for index, container in enumerate(pod.spec.containers)
    ]


def _during_resize(wanted: Nanos, status: ContainerStatus, infeasible: bool) -> Nanos:
    """Until a resize settles, the container may hold the old amount or the new."""
    if status.resources is None:
        return wanted
    field = f"status.containerStatuses[{status.name}]"
    held = _larger(
        parse_all_nanos(status.resources.requests, f"{field}.resources.requests"),
        parse_all_nanos(status.allocated_resources, f"{field}.allocatedResources"),
    )
    return held if infeasible else _larger(held, wanted)


def _peak(demands: list[_Demand], padding: Nanos) -> Nanos:
    """The most in use at one time: a plain init container runs beside earlier sidecars only."""
    running: Nanos = {}
    peak: Nanos = {}
    for demand in demands:
        in_use = _plus(running, padding | demand.nanos)
        if demand.keeps_running:
            running = in_use
        else:
            peak = _larger(peak, in_use)
    return _larger(peak, running)


def _plus(left: Nanos, right: Nanos) -> Nanos:
    return left | {name: left.get(name, 0) + nanos for name, nanos in right.items()}


def _larger(left: Nanos, right: Nanos) -> Nanos:
    return left | {name: max(left.get(name, 0), nanos) for name, nanos in right.items()}
