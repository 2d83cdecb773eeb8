import asyncio

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from berth.errors import InputError, UnavailableError
from berth.store.database import Database
from berth.store.migrate import migrate
from berth.store.schema import REVISION, metadata
from tests.recorder.rig import berth, sql, store
from tests.rig import free_port

PARTITIONS = "SELECT relname FROM pg_class WHERE relispartition"


async def migrated(url):
    async with Database(url) as database:
        await migrate(database)


def test_the_migrations_build_what_the_metadata_describes(database_url):
    store(database_url)
    engine = sqlalchemy.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        partitions = {name for (name,) in sql(database_url, PARTITIONS)}
        options = {"include_name": lambda name, *_: name not in partitions}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []
        # Alembic does not compare primary keys.
        for table in metadata.tables.values():
            key = sqlalchemy.inspect(connection).get_pk_constraint(table.name)
            assert key["constrained_columns"] == table.primary_key.columns.keys()
    engine.dispose()
    assert sql(database_url, "SELECT * FROM alembic_version") == [(REVISION,)]


async def test_recorders_that_start_together_migrate_once(database_url):
    await asyncio.gather(*(migrated(database_url) for _ in range(4)))
    assert sql(database_url, "SELECT count(*) FROM progress") == [(1,)]


def test_a_database_from_a_newer_version_is_refused(database_url):
    store(database_url)
    sql(database_url, "UPDATE alembic_version SET version_num = '9999'")
    nowhere = f"nats://127.0.0.1:{free_port()}"
    result = berth(
        "run", "recorder", "--port=0", "--database-url", database_url, "--nats-url", nowhere
    )
    assert result.returncode == 2
    [message] = result.stderr.splitlines()
    assert "has schema 9999" in message
    assert "upgrade Berth" in message


URLS = {
    "another scheme": ("mysql://u:hunter2@127.0.0.1/d", InputError, "--database-url"),
    "an unknown option": ("postgresql://u:hunter2@127.0.0.1/d?x=1", InputError, "--database-url"),
    "a closed port": ("postgresql://u:hunter2@127.0.0.1:{closed}/d", UnavailableError, "refused"),
    "a wrong password": (
        "postgresql://berth:hunter2@127.0.0.1:{open}/berth",
        UnavailableError,
        "password authentication failed",
    ),
}


@pytest.mark.parametrize("name", URLS)
async def test_a_bad_address_gets_one_line_without_the_password(name, postgres_server):
    url, kind, expected = URLS[name]
    with pytest.raises(kind, match=expected) as raised:
        await migrated(url.format(closed=free_port(), open=postgres_server.port))
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)
