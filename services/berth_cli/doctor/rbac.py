"""Checks that RBAC allows the chart's service accounts, or else the caller, what Berth needs."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from berth.kinds.kind import WATCH_VERBS
from berth.kinds.meta import WireObject
from berth.kinds.registry import KINDS, AnyKind, kinds_on
from berth.kube.client import KubeClient
from berth.kube.rbac import BIND, Permission, is_allowed
from berth.kube.watch import list_once
from berth_cli.doctor.finding import Finding, ok, problem

_COMPONENT = "app.kubernetes.io/component"
# Each takes a connection, and a busy API server may not finish seventy TLS handshakes in time.
_REVIEWS_AT_ONCE = 4


def _to_watch(kinds: list[AnyKind]) -> list[Permission]:
    return [
        Permission(verb, kind.resource, kind.group, *(kind.only or ()))
        for kind in kinds
        for verb in WATCH_VERBS
    ]


PERMISSIONS = {
    "node-watcher": _to_watch(kinds_on("cluster")),
    "topology-updater": _to_watch([*kinds_on("topology"), KINDS["Node"]]),
    "binder": [
        BIND,
        Permission("patch", "pods/status"),
        *(Permission(verb, "events", "events.k8s.io") for verb in ("create", "patch")),
        *(Permission(verb, "pods") for verb in ("get", "delete")),
        *(
            Permission(verb, resource)
            for verb in ("get", "patch")
            for resource in ("persistentvolumes", "persistentvolumeclaims")
        ),
        *(
            Permission(verb, resource, "resource.k8s.io")
            for resource, verbs in {
                "resourceclaims": ("get", "patch", "update", "create", "delete"),
                "resourceclaims/status": ("patch", "update"),
                "resourceclaims/binding": ("patch", "update"),
                "deviceclasses": ("get",),
            }.items()
            for verb in verbs
        ),
    ],
}
"""What each service needs. A test checks that deploy/rbac.yaml and the chart grant the same."""


async def check_rbac(kube: KubeClient, *, observe: bool) -> AsyncIterator[Finding]:
    turns = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def review(right: Permission, user: str | None) -> bool:
        async with turns:
            return await is_allowed(kube, right, user)

    accounts = await _chart_accounts(kube) or [
        (service, None) for service in PERMISSIONS if not (observe and service == "binder")
    ]
    for service, user in accounts:
        needs = PERMISSIONS[service]
        verdicts = await asyncio.gather(*(review(right, user) for right in needs))
        who = f"{service}, as {user or 'you'},"
        if missing := [str(right) for right, held in zip(needs, verdicts, strict=True) if not held]:
            fix = (
                "Run `helm upgrade`, which restores its role and binding."
                if user
                else "Apply deploy/rbac.yaml, and bind berth-observer and berth-scheduler."
            )
            yield problem("rights", f"{who} may not {', '.join(missing)}", fix)
        else:
            yield ok("rights", f"{who} has what it needs")


async def _chart_accounts(kube: KubeClient) -> list[tuple[str, str | None]]:
    if not await is_allowed(kube, Permission("list", "serviceaccounts")):
        return []
    labelled = {
        "labelSelector": f"app.kubernetes.io/name=berth,{_COMPONENT} in ({','.join(PERMISSIONS)})"
    }
    found = [
        msgspec.json.decode(item, type=WireObject).metadata
        async for item in list_once(kube, "/api/v1/serviceaccounts", labelled)
    ]
    return [
        (each.labels[_COMPONENT], f"system:serviceaccount:{each.namespace}:{each.name}")
        for each in found
    ]
