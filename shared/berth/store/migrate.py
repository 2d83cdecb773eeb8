"""Brings the database's schema up to this version's."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from berth.errors import InputError
from berth.store.database import Database

# Alembic takes no lock of its own.
_LOCK = int.from_bytes(b"berth")


async def migrate(database: Database) -> None:
    async with database.transaction() as connection:
        await connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        await connection.run_sync(_upgrade, database.where)


def _upgrade(connection: Connection, where: str) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "berth_migrations:.")
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise InputError(
            f"{where} has schema {current}, but this version of Berth knows only up to "
            f"{known[0]}: upgrade Berth, or give it another database"
        )
    command.upgrade(config, "head")
