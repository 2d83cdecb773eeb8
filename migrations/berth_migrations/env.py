"""Runs in the transaction of berth.store.migrate, which holds the advisory lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
