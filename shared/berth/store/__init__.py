"""The history, in Postgres."""
