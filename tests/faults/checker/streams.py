"""The decisions in the log and on the feed, read as the manual describes them."""

import asyncio
import json
from base64 import b64decode
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import nats

_FEED = "BERTH_DECISIONS"
_READS_AT_ONCE = 200
_POLL_SECONDS = 0.2


class Logged(NamedTuple):
    uid: str
    node: str | None
    stored_at: datetime
    with_gang: bool = False


class Streams:
    def __init__(self):
        self.logged = {}
        """By decision id."""
        self.gang_placements = {}
        """The decisions that give a gang's members nodes, by their message's time and attempt."""
        self.on_feed = set()
        self.cores_began = set()
        """When each term of a core began, which is when it logged its configuration."""

    async def follow_log(self, url):
        """What is trimmed before this sees it is in the history, if Berth keeps its promises."""
        positions = Counter()
        async with _connection(url) as connection:
            while True:
                with suppress(nats.errors.Error, TimeoutError):
                    await self._read_logs(connection, positions, timeout=1)
                await asyncio.sleep(_POLL_SECONDS)

    async def read_all(self, url):
        async with _connection(url) as connection:
            await self._read_logs(connection, Counter(), timeout=60)
            state = (await _ask(connection, f"STREAM.INFO.{_FEED}", {})).get("state")
            sequences = range(max(1, state["first_seq"]), state["last_seq"] + 1) if state else ()
            for start in range(0, len(sequences), _READS_AT_ONCE):
                some = sequences[start : start + _READS_AT_ONCE]
                await asyncio.gather(*(self._read_feed(connection, number) for number in some))

    async def _read_feed(self, connection, sequence):
        answer = await _ask(connection, f"STREAM.MSG.GET.{_FEED}", {"seq": sequence})
        event = json.loads(b64decode(answer["message"]["data"]))
        if event["type"] in ("scheduled", "unschedulable", "error"):
            self.on_feed.add(event["data"]["id"])

    async def _read_logs(self, connection, positions, timeout):
        streams = (await _ask(connection, "STREAM.NAMES", {}, timeout)).get("streams") or ()
        for stream in (name for name in streams if name.startswith("BERTH_LOG_")):
            # NATS 2.9 crashes if it is asked for a message of a stream that it is still creating.
            if not positions[stream] and not await _last_sequence(connection, stream, timeout):
                continue
            while True:
                request = {"seq": positions[stream] + 1, "next_by_subj": "berth.log.decisions"}
                answer = await _ask(connection, f"STREAM.MSG.GET.{stream}", request, timeout)
                if "message" not in answer:
                    break
                positions[stream] = answer["message"]["seq"]
                self._note(answer["message"])

    def _note(self, message):
        # Only a checkpoint or a tenant's burst needs chunks, and the history has its decisions.
        if b"Berth-Chunk" in b64decode(message["hdrs"]):
            return
        stored_at = datetime.fromisoformat(message["time"])
        placements = defaultdict(list)
        for event in json.loads(b64decode(message["data"])):
            if event["type"] == "configured.v1":
                self.cores_began.add(stored_at)
            elif event["type"] == "decided.v1":
                decision = event["decision"]
                gang = decision.get("gang")
                logged = Logged(decision["pod"]["uid"], decision["node"], stored_at, bool(gang))
                self.logged[decision["id"]] = logged
                if gang and decision["node"]:
                    placements[message["time"], gang["id"]].append(decision)
        self.gang_placements |= placements


async def _last_sequence(connection, stream, timeout):
    answer = await _ask(connection, f"STREAM.INFO.{stream}", {}, timeout)
    return answer.get("state", {}).get("last_seq")


async def _ask(connection, verb, request, timeout=60):
    reply = await connection.request(f"$JS.API.{verb}", json.dumps(request).encode(), timeout)
    return json.loads(reply.data)


@asynccontextmanager
async def _connection(url):
    async def ignore(_):
        pass

    connection = await nats.connect(
        url, error_cb=ignore, max_reconnect_attempts=-1, reconnect_time_wait=0.2
    )
    try:
        yield connection
    finally:
        with suppress(nats.errors.Error, OSError):
            await connection.close()
