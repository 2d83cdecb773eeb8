"""Keeps the history to its retention."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import NoReturn

import structlog

from berth.errors import BerthError
from berth.past.condensing import Condensed, condense
from berth.past.source import Place
from berth.past.times import stamp
from berth.store.database import BlockingDatabase, Database
from berth.store.retention import drop_through, end_era, era_length, newest_expired
from berth.store.source import PostgresSource

_INTERVAL_SECONDS_MAX = 60

_log = structlog.get_logger()


class Expiry:
    def __init__(self, database: Database, url: str, retention: timedelta | None) -> None:
        self._database, self._url, self._retention = database, url, retention

    async def run(self) -> NoReturn:
        interval_seconds = min(era_length(self._retention).total_seconds(), _INTERVAL_SECONDS_MAX)
        while True:
            try:
                await self.step(datetime.now(UTC))
            except BerthError as error:
                # Most likely a long query or a backup holds the tables. Recording must go on.
                _log.warning("old history is not dropped yet", reason=str(error))
            await asyncio.sleep(interval_seconds)

    async def step(self, now: datetime) -> None:
        await end_era(self._database, now - era_length(self._retention))
        if self._retention and (era := await newest_expired(self._database, now - self._retention)):
            base = await asyncio.to_thread(self._condense, era.last)
            await drop_through(self._database, era, base)
            _log.info("history expired", before=stamp(era.ended))

    def _condense(self, through: Place) -> Condensed:
        with closing(BlockingDatabase(self._url)) as database:
            return condense(PostgresSource(database), through)
