"""Reads a label selector as `kubectl -l` takes it."""

import re

from berth.errors import InputError
from berth.model.selectors import Requirement, Selector

_LENGTH_MAX = 10_000
_KEY = r"(?P<key>[A-Za-z0-9][A-Za-z0-9._/-]*)"
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_PRESENCE = re.compile(rf"(?P<sign>!?)\s*{_KEY}")
_EQUALITY = re.compile(rf"{_KEY}\s*(?P<sign>==|!=|=)\s*(?P<values>[A-Za-z0-9._-]*)")
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(?P<sign>in|notin)\s*\((?P<values>[A-Za-z0-9._,\s-]+)\)")
_OPERATORS = {"": "Exists", "!": "DoesNotExist", "!=": "NotIn", "notin": "NotIn"}


def parse_selector(text: str) -> Selector:
    if len(text) > _LENGTH_MAX:
        raise InputError(f"selector: longer than {_LENGTH_MAX:,} characters, the limit")
    return tuple(_requirement(part.strip()) for part in _COMMA_OUTSIDE_PARENTHESES.split(text))


def _requirement(text: str) -> Requirement:
    if match := _PRESENCE.fullmatch(text):
        return Requirement(match["key"], _OPERATORS[match["sign"]])
    if match := _EQUALITY.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        values = tuple(value.strip() for value in match["values"].split(","))
        return Requirement(match["key"], _OPERATORS.get(match["sign"], "In"), values)
    raise InputError(f"selector: {text!r} is not like zone=a, zone!=a, zone in (a,b), gpu or !gpu")
