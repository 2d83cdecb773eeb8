"""What `berth up` checks before it starts anything."""

import asyncio
import os
import sys
from pathlib import Path

from berth.errors import InputError
from berth.kube.client import KubeClient
from berth_cli.local.network import LOOPBACK, free_port, port_refusal

NATS_PORT = 4222


def check_cluster(kubeconfig: Path | None) -> None:
    async def check() -> None:
        async with KubeClient(kubeconfig) as kube:
            await kube.check()

    try:
        asyncio.run(check())
    except InputError as error:
        if kubeconfig is not None:
            raise
        raise InputError(f"{error}; name a cluster with --kubeconfig, or try --demo") from error


def check_api_variables() -> None:
    """The api would obey them, and `berth up` could then not reach its own child."""
    for name in ("BERTH_TLS_CERT_FILE", "BERTH_TOKEN_REVIEW"):
        if os.environ.get(name):
            raise InputError(f"{name} is for `berth run api`; here, set BERTH_AUTH_TOKEN instead")


def check_port(port: int, flag: str) -> None:
    if refusal := port_refusal(port):
        raise InputError(f"cannot listen on {LOOPBACK}:{port}: {refusal}; choose another {flag}")


def choose_nats_port(asked: int | None, api_port: int) -> int:
    if asked == api_port:
        raise InputError(f"--port and --nats-port are both {api_port}")
    if asked is not None:
        check_port(asked, "--nats-port")
        return asked
    if api_port != NATS_PORT and not port_refusal(NATS_PORT):
        return NATS_PORT
    port = free_port()
    print(f"Port {NATS_PORT} is in use, so NATS takes {port}", file=sys.stderr)
    return port
