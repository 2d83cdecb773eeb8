"""The cluster: its version, and the objects that Berth could not work with."""

from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from msgspec import Struct

from berth.errors import BerthError
from berth.kube.client import KubeClient
from berth.model.pod import Pod
from berth_cli.doctor.finding import Finding, ok, problem, some_of, warning
from berth_cli.doctor.listing import read_all
from berth_cli.doctor.rights import check_rights
from berth_cli.doctor.sources import check_topology, check_usage
from berth_cli.local.programs import KUBERNETES_VERSION


class _Version(Struct, rename="camel"):
    git_version: str


async def check_cluster(kubeconfig: Path | None, *, observe: bool) -> AsyncIterator[Finding]:
    try:
        async with KubeClient(kubeconfig) as kube:
            yield _version(msgspec.json.decode(await kube.get("/version"), type=_Version))
            checks = {
                "rights": check_rights(kube, observe=observe),
                "usage": check_usage(kube),
                "topology": check_topology(kube),
                "objects": _check_objects(kube),
            }
            for name, findings in checks.items():
                try:
                    async for finding in findings:
                        yield finding
                except BerthError as error:
                    yield warning(name, f"not checked: {error}", "Use credentials that may.")
    except (BerthError, msgspec.DecodeError) as error:
        yield problem("kubernetes", str(error), "Name a working cluster with --kubeconfig.")


def _version(found: _Version) -> Finding:
    followed = KUBERNETES_VERSION.rpartition(".")[0]
    if found.git_version.startswith(f"v{followed}."):
        return ok("kubernetes", found.git_version)
    return warning(
        "kubernetes",
        f"{found.git_version}, but Berth follows kube-scheduler {followed}",
        "Observe first, and read `berth report` for the placements on which the two differ.",
    )


async def _check_objects(kube: KubeClient) -> AsyncIterator[Finding]:
    """Whichever scheduler the pods name, so that this can be run before moving them to Berth."""
    nodes, pods = await read_all(kube, "Node"), await read_all(kube, "Pod")
    unreadable = nodes.faults | pods.faults
    by_field: defaultdict[str, list[str]] = defaultdict(list)
    for name, pod in pods.objects.items():
        assert isinstance(pod, Pod)
        if pod.unreadable:
            unreadable[name] = pod.unreadable
        for field in () if pod.finished else pod.unsupported:
            by_field[field].append(name)
    for name, fault in unreadable.items():
        fix = "Correct that field. Until then Berth places no such pod, and closes such a node."
        yield problem("objects", f"{name}: {fault}", fix)
    for field, names in by_field.items():
        message = f"Berth cannot evaluate {field}, set on {some_of(names)}"
        yield warning("objects", message, "Leave such pods with kube-scheduler.")
    if not unreadable and not by_field:
        counts = f"{len(nodes.objects)} nodes and {len(pods.objects)} pods"
        yield ok("objects", f"Berth understands all {counts}")
