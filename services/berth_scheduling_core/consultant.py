"""Takes a decision that waits for extenders through to its end."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import structlog

from berth.engine.engine import Attempt
from berth.events.ledger import Ledger
from berth.extenders.caller import Caller
from berth.extenders.tls import TlsSource
from berth.extenders.transport import Transport
from berth.model.config import Config
from berth_scheduling_core.scheduler import Waiting
from berth_scheduling_core.whole_objects import KubeObjects, OutdatedError

_log = structlog.get_logger()


class Consultant:
    def __init__(self, transport: Transport, objects: KubeObjects) -> None:
        self._transport = transport
        self._objects = objects

    def configure(self, config: Config) -> None:
        self._transport.tls.read_file()
        if all(extender.node_cache_capable for extender in config.extenders):
            self._objects.forget_nodes()

    async def finish(self, waiting: Waiting, ledger: Ledger) -> Attempt | None:
        """None if the cluster has moved on, so that any decision would be about the past."""
        caller = Caller(self._transport, self._objects, ledger, waiting.pod)
        calls = waiting.calls
        try:
            while True:
                replies = await caller.ask_all(calls)
                for reply in replies:
                    if reply.error:
                        about = {"extender": reply.extender, "verb": reply.verb}
                        _log.warning("extender failed", **about, reason=reply.error)
                calls = waiting.steps.send(replies)
        except StopIteration as finished:
            attempt: Attempt = finished.value
            return attempt
        except OutdatedError:
            return None


@asynccontextmanager
async def open_consultant(
    config_file: Path | None, kubeconfig: Path | None
) -> AsyncIterator[Consultant]:
    async with (
        Transport(TlsSource(config_file)) as transport,
        aclosing(KubeObjects(kubeconfig)) as objects,
    ):
        yield Consultant(transport, objects)
