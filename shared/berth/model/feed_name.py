"""What a durable feed may be called. The name is a NATS consumer's, and part of a URL."""

import re

from berth.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_feed_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"name: {name!r} is not 1 to 64 letters, digits, - and _")
