"""The answer of /v1/system."""

from msgspec import Struct


class System(Struct):
    version: str
    waiting_for: list[str]
    servers: dict[str, str]
    """The versions of `nats` and `postgres`, if they can be reached."""
    notes: list[str]
    """Those of the latest decision."""
