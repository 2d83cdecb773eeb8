"""Files that hold secrets."""

import os
import secrets
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """Readers see the old file or the whole new one, and only its owner can read either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def kept_secret(path: Path) -> str:
    """The secret in this file, generated on first use."""
    if not path.exists():
        # NATS would read a leading digit as the start of a number.
        write_private(path, "b" + secrets.token_hex(20))
    return path.read_text().strip()
