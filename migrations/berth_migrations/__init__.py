"""Alembic migrations of the history. The recorder applies them as it starts."""
