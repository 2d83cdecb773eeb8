"""Picks which replica of a service tries to write. It fences nothing: the appends do that."""

import asyncio
import secrets
from contextlib import suppress
from typing import NoReturn

import nats.errors
from nats.js.errors import BucketNotFoundError, KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from berth.bus.appender import Deposed
from berth.bus.connection import Bus
from berth.bus.replicas import creating_stream

_BUCKET = "berth_leases"
TTL_SECONDS = 3
_RENEW_SECONDS = 1


class Lease:
    _bucket: KeyValue

    def __init__(self, bus: Bus, service: str, replicas: int = 1) -> None:
        self._replicas = replicas
        self._bus = bus
        self._key = service
        self._holder = secrets.token_hex(8).encode()
        self._revision = 0

    async def take(self) -> bool:
        """False if another process holds it."""
        return await self._bus.retrying(self._open_and_take, "lease")

    async def keep(self) -> NoReturn:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            if not await self._bus.retrying(self._renew, "lease"):
                raise Deposed(f"another {self._key} took the lease")

    async def release(self) -> None:
        """Spares the next holder the wait."""
        if self._revision and self._bus.nats.is_connected:
            with suppress(nats.errors.Error, TimeoutError):
                await asyncio.wait_for(self._bucket.delete(self._key, last=self._revision), 0.5)

    async def _open_and_take(self) -> bool:
        jetstream = self._bus.jetstream
        try:
            self._bucket = await jetstream.key_value(_BUCKET)
        except BucketNotFoundError:
            with creating_stream(self._bus, self._replicas):
                self._bucket = await jetstream.create_key_value(
                    bucket=_BUCKET, ttl=TTL_SECONDS, replicas=self._replicas
                )
        return await self._take()

    async def _renew(self) -> bool:
        try:
            self._revision = await self._bucket.update(self._key, self._holder, self._revision)
        except KeyWrongLastSequenceError:
            return await self._take()  # It may have lapsed with nobody else waiting.
        return True

    async def _take(self) -> bool:
        with suppress(KeyNotFoundError, KeyWrongLastSequenceError):  # The first: it just lapsed.
            self._revision = await self._bucket.create(self._key, self._holder)
            return True
        # Our own write may have landed with its reply lost.
        with suppress(KeyNotFoundError, KeyWrongLastSequenceError):
            entry = await self._bucket.get(self._key)
            if entry.value == self._holder:
                self._revision = await self._bucket.update(self._key, self._holder, entry.revision)
                return True
        return False
