"""Answers the engine's calls by asking the extenders."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from msgspec import Raw

from berth.events.ledger import Ledger
from berth.extenders.dialects import DIALECTS
from berth.extenders.replies import ReplyReader
from berth.extenders.transport import CallError, Transport
from berth.model.extender import ExtenderCall, ExtenderReply
from berth.model.node import Node
from berth.model.pod import Pod


class WholeObjects(Protocol):
    """Fetches the full JSON of pods and nodes, in the order asked. May raise CallError."""

    async def pods(self, pods: Sequence[Pod]) -> list[Raw]: ...

    async def nodes(self, nodes: Sequence[Node]) -> list[Raw]: ...


class Caller:
    """Makes the calls of one decision. The ledger must not change meanwhile."""

    def __init__(
        self, transport: Transport, objects: WholeObjects, ledger: Ledger, pod: Pod
    ) -> None:
        self._transport = transport
        self._objects = objects
        self._ledger = ledger
        self._pod = pod
        self._whole_pods: dict[str, Raw] = {}

    async def ask_all(self, calls: list[ExtenderCall]) -> list[ExtenderReply]:
        return await asyncio.gather(*map(self.ask, calls))

    async def ask(self, call: ExtenderCall) -> ExtenderReply:
        """A failed call does not raise; it gives a reply with `error` set."""
        extender, dialect = call.extender, DIALECTS[call.extender.dialect]
        pod = self._ledger.pods[call.pod_uid] if call.pod_uid else self._pod
        nodes = [self._ledger.nodes[name] for name in call.nodes or call.victims]
        offered = {dialect.node_id(node): node.name for node in nodes}
        try:
            if pod.uid not in self._whole_pods:
                [self._whole_pods[pod.uid]] = await self._objects.pods([pod])
            if call.verb == "preempt":
                choice = await self._victims(call, offered)
            else:
                choice = await self._nodes(call, nodes)
            request = {dialect.pod_noun: dialect.pod(self._whole_pods[pod.uid]), **choice}
            verb: str = getattr(extender, f"{call.verb}_verb")
            body = await self._transport.post(extender, verb, request, extender.timeout_seconds)
            # In a thread: parsing a huge reply on the event loop would delay lease renewal.
            return await asyncio.to_thread(ReplyReader(call, offered).read, body)
        except CallError as error:
            return ExtenderReply(extender.url_prefix, call.verb, error=str(error))

    async def _nodes(self, call: ExtenderCall, nodes: list[Node]) -> dict[str, object]:
        dialect = DIALECTS[call.extender.dialect]
        whole, by_id = f"{dialect.node_noun}s", f"{dialect.node_noun}Names"
        if call.extender.node_cache_capable:
            return {whole: None, by_id: [dialect.node_id(node) for node in nodes]}
        return {whole: dialect.nodes(await self._objects.nodes(nodes)), by_id: None}

    async def _victims(self, call: ExtenderCall, offered: dict[str, str]) -> dict[str, object]:
        dialect = DIALECTS[call.extender.dialect]
        whole, by_id = (f"{dialect.node_noun}NameTo{form}Victims" for form in ("", "Meta"))
        uids = [uid for victims in call.victims.values() for uid in victims.uids]
        pods: dict[str, object]
        if call.extender.node_cache_capable:
            key, pods = by_id, {uid: {"UID": uid} for uid in uids}
        else:
            read = await self._objects.pods([self._ledger.pods[uid] for uid in uids])
            key, pods = whole, dict(zip(uids, map(dialect.pod, read), strict=True))
        by_node = {
            node_id: {
                f"{dialect.pod_noun}s": [pods[uid] for uid in call.victims[name].uids],
                "NumPDBViolations": call.victims[name].budget_violations,
            }
            for node_id, name in offered.items()
        }
        return {whole: None, by_id: None, key: by_node}
