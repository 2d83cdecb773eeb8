"""The recorder's life: migrate, store retired logs, then follow the current one."""

from contextlib import suppress
from functools import partial
from typing import NoReturn

from berth.bus.feed import FeedStream
from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.errors import UnavailableError
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth.store.database import Database
from berth.store.migrate import migrate
from berth.store.recording import read_progress
from berth_recorder.publisher import Publisher
from berth_recorder.recorder import Recorder

_POSTGRES = "postgres"


async def serve(settings: Settings, health: Health) -> None:
    async with Database(settings.database_url) as database:
        # Now if possible, so that the api can read the history even though NATS is down.
        with suppress(UnavailableError):
            await migrate(database)

        async def term(log: Log) -> NoReturn:
            # After any failure of Postgres, only Postgres knows what was committed: begin anew.
            await until_available(partial(_record, database, log, settings), health, _POSTGRES)

        await lead(settings, health, term)


async def _record(database: Database, log: Log, settings: Settings) -> NoReturn:
    await migrate(database)
    recorder = Recorder(database, await read_progress(database))
    log.bus.health.clear(_POSTGRES)
    for retired in await Log.all_retired(log.bus):
        await recorder.store_and_delete(retired)
    publisher = Publisher(database, FeedStream(log.bus, settings.feed_max_age_seconds), log.bus)
    await together(recorder.follow(log), recorder.keep_trimming(log), publisher.run(recorder))
