"""CRDs of other projects for the demo, without their schemas or their controllers."""

import asyncio
from collections.abc import Sequence

from berth.errors import UnavailableError
from berth.kube.client import KubeClient
from berth.runtime.retry import Backoff
from berth_demo_nodes.objects import Manifest, apply

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_SERVED_WITHIN_SECONDS = 60


def schemaless_crd(api_version: str, kind: str, scope: str, *short_names: str) -> Manifest:
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "shortNames": short_names},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


STAND_INS = (
    schemaless_crd("scheduling.x-k8s.io/v1alpha1", "PodGroup", "Namespaced", "pg"),
    schemaless_crd("slo.koordinator.sh/v1alpha1", "NodeMetric", "Cluster"),
    schemaless_crd("kubevirt.io/v1", "VirtualMachineInstance", "Namespaced", "vmi", "vmis"),
)


async def install(kube: KubeClient, definitions: Sequence[Manifest]) -> None:
    """Apply these CRDs, and wait until the API server serves each."""
    for definition in definitions:
        await apply(kube, _DEFINITIONS, definition)
    try:
        async with asyncio.timeout(_SERVED_WITHIN_SECONDS):
            for definition in definitions:
                await _wait_until_served(kube, definition["spec"])
    except TimeoutError:
        raise UnavailableError(f"{definition['metadata']['name']} is still not served") from None


async def _wait_until_served(kube: KubeClient, spec: Manifest) -> None:
    path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
    backoff = Backoff()
    while not (await kube.request("GET", path)).ok:
        await backoff.pause()
