"""Brings the database's schema up to this version's."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, func, select

from berth.errors import InputError
from berth.store.database import Database, NewerSchema, check_schema
from berth.store.retention import add_missing_partitions

# Alembic takes no lock of its own.
_LOCK = int.from_bytes(b"berth")


async def migrate(database: Database) -> None:
    try:
        async with database.transaction() as connection:
            await connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
            await connection.run_sync(_upgrade, database.where)
            await add_missing_partitions(connection)
    except NewerSchema as error:
        raise InputError(str(error)) from error  # Waiting would not help.


def _upgrade(connection: Connection, where: str) -> None:
    # A newer Berth may have migrated since the connection was made.
    check_schema(connection.connection, where)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "berth_migrations:.")
    command.upgrade(config, "head")
