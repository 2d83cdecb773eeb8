"""What many rows have in common is stored once, under its hash."""

from hashlib import blake2b
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode


class Shapes:
    """Those that one commit uses."""

    def __init__(self) -> None:
        self.hashes: dict[bytes, str] = {}
        """By the shape's JSON."""

    def hash_of(self, value: dict[str, Any]) -> str:
        text = _encode(value)
        if text not in self.hashes:
            self.hashes[text] = blake2b(text, digest_size=16).hexdigest()
        return self.hashes[text]
