"""Bytes to text, whichever editor or shell saved them."""

import json
from pathlib import Path

from berth.errors import InputError


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from error


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark.

    All that Berth reads is ASCII, so a stray Latin-1 byte in a comment is no reason to stop.
    """
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Joining files with `cat` leaves marks in the middle; DOS tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    # Text copied from a web page is often indented with non-breaking spaces.
    return text.replace("\xa0", " ")
