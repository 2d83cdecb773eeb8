"""Reads JSON as Go does, since extenders are written against that: keys in any case, null for
anything, and bad text replaced. Parts stay unparsed until asked for, as a reply may be huge.
"""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from berth.extenders.errors import CallError

ENTRIES_MAX = 50_000
NULL = Raw(b"null")

_List = Annotated[list[Raw], Meta(max_length=ENTRIES_MAX)] | None
_Map = Annotated[dict[str, Raw], Meta(max_length=ENTRIES_MAX)] | None
# An escaped backslash and a whole surrogate pair are matched only to be stepped over.
_LONE_SURROGATE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)


def document(body: bytes) -> Raw:
    text = body.decode(errors="replace")
    return Raw(_LONE_SURROGATE.sub(lambda found: "\ufffd" if found[1] else found[0], text).encode())


def entries(value: Raw, what: str) -> dict[str, Raw]:
    return _read(value, _Map, what) or {}


def items(value: Raw, what: str) -> list[Raw]:
    return _read(value, _List, what) or []


def text(value: Raw, what: str) -> str:
    return _read(value, str | None, what) or ""


def number(value: Raw, what: str, least: int, most: int) -> int:
    found: int = _read(value, int | None, what) or 0
    if not least <= found <= most:
        raise CallError(f"its reply makes no sense: {what} is not from {least:,} to {most:,}")
    return found


class Fields:
    """An object. A field that it lacks is null."""

    def __init__(self, value: Raw, what: str) -> None:
        self._by_lower = {key.lower(): inner for key, inner in entries(value, what).items()}

    def __getitem__(self, key: str) -> Raw:
        return self._by_lower.get(key.lower(), NULL)


def _read(value: Raw, shape: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(value, type=shape)
    except msgspec.ValidationError as error:
        problem = str(error).replace(" | null", "")
        raise CallError(f"its reply makes no sense: {what}: {problem}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise CallError("its reply is not JSON") from error
