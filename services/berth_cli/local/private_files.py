"""Files that hold secrets."""

import secrets
from pathlib import Path

from berth.files.private import write_private


def kept_secret(path: Path) -> str:
    """The secret in this file, generated on first use."""
    if not path.exists():
        # NATS would read a leading digit as the start of a number.
        write_private(path, "b" + secrets.token_hex(20))
    return path.read_text().strip()
