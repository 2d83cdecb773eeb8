"""Whether a NATS server may keep several copies of a stream."""

from collections.abc import Iterator
from contextlib import contextmanager

from nats.js.errors import APIError

from berth.bus.connection import Bus
from berth.errors import InputError

_VERSION_MIN = (2, 10)
_NOT_A_CLUSTER = 10074


def check_replicas(bus: Bus, replicas: int) -> None:
    """On 2.9, two racing conditional appends to a replicated stream can both succeed."""
    version = bus.nats.connected_server_version
    if replicas > 1 and (version.major, version.minor) < _VERSION_MIN:
        raise InputError(
            f"a stream with {replicas} replicas (--nats-replicas) needs NATS 2.10 or newer, "
            f"but {bus.where} is {version.major}.{version.minor}.{version.patch}, "
            "which can let two writers in at once"
        )


@contextmanager
def creating_stream(bus: Bus, replicas: int) -> Iterator[None]:
    check_replicas(bus, replicas)
    try:
        yield
    except APIError as error:
        if error.err_code == _NOT_A_CLUSTER:
            raise InputError(f"--nats-replicas {replicas}: {bus.where} is no cluster") from error
        raise
