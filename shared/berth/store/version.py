"""The server's version."""

from sqlalchemy import func, select

from berth.store.database import Database


async def server_version(database: Database) -> str:
    [(text,)] = await database.rows(select(func.current_setting("server_version")))
    return str(text).split()[0]
