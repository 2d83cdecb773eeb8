"""Makes the extender calls that a decision asks for.

Extenders expect whole pods and nodes, and the log holds only their scheduling fields. So those are
read from Kubernetes here, and never logged.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from http.client import NOT_FOUND
from pathlib import Path
from typing import NoReturn

import msgspec
import structlog
from msgspec import Raw

from berth.engine.engine import Attempt, GangDecisions
from berth.errors import BerthError
from berth.events.ledger import Ledger
from berth.extenders.caller import Caller
from berth.extenders.transport import CallError, Transport
from berth.kube.client import KubeClient
from berth.kube.reply import metadata_of
from berth.kube.watch import ListEnded, ListStarted, ListWatcher, Seen
from berth.model.config import Config
from berth.model.node import Node
from berth.model.pod import Pod
from berth.runtime.health import Health
from berth.scheduling.scheduler import AwaitingExtenders

_NODES = "/api/v1/nodes"
_READS_AT_ONCE = 16
_READ_SECONDS_MAX = 20

_log = structlog.get_logger()


class OutdatedError(Exception):
    """An object is gone, and the log has yet to say so."""


class KubeObjects:
    """Needs no kubeconfig until it is first asked, and watches nodes only once asked for some."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._stack = AsyncExitStack()
        self._client: KubeClient | None = None
        self._connecting = asyncio.Lock()
        self._slots = asyncio.Semaphore(_READS_AT_ONCE)
        self._watch: asyncio.Task[NoReturn] | None = None
        self._watch_health = Health("node cache")
        self._listed = asyncio.Event()
        self._nodes: dict[str, Raw] = {}
        """By UID."""

    async def aclose(self) -> None:
        self.forget_nodes()
        await self._stack.aclose()

    def forget_nodes(self) -> None:
        if self._watch:
            self._watch.cancel()
        self._watch, self._nodes = None, {}
        self._listed.clear()

    async def pods(self, pods: Sequence[Pod]) -> list[Raw]:
        paths = {pod.uid: f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}" for pod in pods}
        async with self._reading("pods") as client:
            found = await self._read_all(client, paths)
        return [found[pod.uid] for pod in pods]

    async def nodes(self, nodes: Sequence[Node]) -> list[Raw]:
        async with self._reading("nodes") as client:
            if self._watch is None or self._watch.done():
                self._watch = asyncio.create_task(self._follow_nodes(client))
            await self._listed.wait()
            found = dict(self._nodes)
            # Our watch may be behind node-watcher's.
            unseen = {node.uid: f"{_NODES}/{node.name}" for node in nodes if node.uid not in found}
            found |= await self._read_all(client, unseen)
        return [found[node.uid] for node in nodes]

    @asynccontextmanager
    async def _reading(self, what: str) -> AsyncIterator[KubeClient]:
        try:
            async with asyncio.timeout(_READ_SECONDS_MAX):
                async with self._connecting:
                    if self._client is None:
                        client = KubeClient(self._kubeconfig)
                        self._client = await self._stack.enter_async_context(client)
                yield self._client
        except (BerthError, TimeoutError, msgspec.DecodeError) as error:
            watch_trouble = [] if self._listed.is_set() else self._watch_health.waits
            cause = str(error) or (watch_trouble[0] if what == "nodes" else "timed out")
            raise CallError(f"Berth cannot read whole {what} for it: {cause}") from error

    async def _read_all(self, client: KubeClient, paths: dict[str, str]) -> dict[str, Raw]:
        """The paths and the results are both keyed by UID."""
        reads = [asyncio.create_task(self._read(client, *item)) for item in paths.items()]
        try:
            return dict(zip(paths, await asyncio.gather(*reads), strict=True))
        finally:
            for read in reads:
                read.cancel()

    async def _read(self, client: KubeClient, uid: str, path: str) -> Raw:
        async with self._slots:
            reply = await client.request("GET", path)
        if not reply.ok and reply.status != NOT_FOUND:
            raise client.refusal(f"GET {path}", reply)
        if not reply.ok or metadata_of(reply.body).uid != uid:
            raise OutdatedError
        return Raw(reply.body)

    async def _follow_nodes(self, client: KubeClient) -> NoReturn:
        filling = self._nodes
        async for notices in ListWatcher(client, _NODES, self._watch_health).notices():
            for notice in notices:
                match notice:
                    case ListStarted():
                        filling = {}
                    case ListEnded():
                        self._nodes = filling
                        self._listed.set()
                    case Seen(deleted=True):
                        filling.pop(metadata_of(notice.json).uid, None)
                    case Seen():
                        # A copy, or it would keep the whole page alive.
                        filling[metadata_of(notice.json).uid] = notice.json.copy()
        raise AssertionError("notices never end")


class ExtenderClient:
    def __init__(self, transport: Transport, objects: KubeObjects) -> None:
        self._transport = transport
        self._objects = objects

    def configure(self, config: Config) -> None:
        self._transport.tls.read_file()
        if all(extender.node_cache_capable for extender in config.extenders):
            self._objects.forget_nodes()

    async def finish(
        self, waiting: AwaitingExtenders, ledger: Ledger
    ) -> Attempt | GangDecisions | None:
        """Runs the attempt to its end. None if a pod or node that it needs has been deleted."""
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
            attempt: Attempt | GangDecisions = finished.value
            return attempt
        except OutdatedError:
            return None
