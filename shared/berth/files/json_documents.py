"""JSON to plain values: one document, or many in a row, as `jq` prints them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from berth.errors import InputError
from berth.files.json_shape import json_shape
from berth.files.limits import DEPTH_MAX, TOO_DEEP
from berth.files.values import RepeatedKeyError, mapping_of

_NOT_SPACE = re.compile(r"\S")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _plain(value: Any) -> Any:
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is list:
        return [_plain(item) for item in value if item is not None]
    return value


_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=str,
    object_pairs_hook=lambda pairs: mapping_of([(key, _plain(value)) for key, value in pairs]),
)


def json_documents(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each document, with the line on which it starts."""
    line, counted, end = 1, 0, 0
    while start := _NOT_SPACE.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = _DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
            raise InputError(f"{source}:{error.lineno}: not valid JSON: {problem}") from error
        except RepeatedKeyError as error:
            raise InputError(f"{source}:{line}: from here on, {error}") from error
        except RecursionError as error:
            raise InputError(f"{source}:{line}: {TOO_DEEP}") from error
        _check(text[counted:end], value, f"{source}:{line}")
        if value is not None:
            yield line, _plain(value)


def _check(text: str, value: Any, where: str) -> None:
    if json_shape(text.encode(errors="replace")).depth > DEPTH_MAX:
        raise InputError(f"{where}: {TOO_DEEP}")
    try:
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start]).strip("'")
        raise InputError(f"{where}: from here on, {half} is half of a character") from None
