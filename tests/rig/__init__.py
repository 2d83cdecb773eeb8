"""Real servers on loopback, for the tests and the benchmark. Each is a context manager."""

from berth_cli.local.network import free_port
from tests.rig.kube import ApiError, RigClient
from tests.rig.servers import ApiServer, Nats, Postgres
from tests.rig.waiting import async_wait_until, wait_until

__all__ = [
    "ApiError",
    "ApiServer",
    "Nats",
    "Postgres",
    "RigClient",
    "async_wait_until",
    "free_port",
    "wait_until",
]
