"""YAML to plain values, straight from the parser's events.

PyYAML's own loaders would turn 1.10 into 1.1, take several times as long, and recurse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from berth.errors import InputError
from berth.files.limits import ALIASED_VALUES_MAX, CHARACTERS_PER_VALUE, DEPTH_MAX, TOO_DEEP
from berth.files.values import RepeatedKeyError, mapping_of

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"


@dataclass(slots=True)
class _Collection:
    start: Any
    """The event that opened it."""
    values_before: int
    height: int = 1
    """Its levels of nesting, with those that aliases bring."""
    items: list[Any] = field(default_factory=list)
    """A mapping's keys and values alternate."""


class _MalformedError(Exception):
    def __init__(self, event: Any, problem: str) -> None:
        super().__init__(f"{event.start_mark.line + 1}: {problem}")


def yaml_documents(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with the line on which it starts."""
    try:
        yield from _build(yaml.parse(text, _LOADER))
    except _MalformedError as error:
        raise InputError(f"{source}:{error}") from error
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error, text, source)) from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not YAML or JSON: it holds control characters") from error


def _build(events: Iterator[Any]) -> Iterator[tuple[int, Any]]:
    anchors: dict[str, tuple[Any, int, int]] = {}
    unclosed: list[_Collection] = []
    values = aliased = 0
    value: Any
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            null = event.value in _NULLS and not event.style and not event.tag
            value = None if null else event.value
            size, height = 1 + len(event.value) // CHARACTERS_PER_VALUE, 0
            values += size
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(unclosed) == DEPTH_MAX:
                raise _MalformedError(event, TOO_DEEP)
            unclosed.append(_Collection(event, values + aliased))
            values += 1
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed = unclosed.pop()
            value = _mapping(closed) if kind is yaml.MappingEndEvent else _sequence(closed)
            event, height = closed.start, closed.height
            size = values + aliased - closed.values_before
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _MalformedError(event, f"*{event.anchor} has no anchor before it")
            value, size, height = anchors[event.anchor]
            aliased += size
            _check_alias(event, aliased, len(unclosed) + height)
        else:
            continue
        if event.anchor:
            anchors[event.anchor] = value, size, height
        if unclosed:
            unclosed[-1].items.append(value)
            if height >= unclosed[-1].height:
                unclosed[-1].height = height + 1
        elif value is not None:
            yield event.start_mark.line + 1, value


def _check_alias(event: Any, aliased: int, depth: int) -> None:
    if aliased > ALIASED_VALUES_MAX:
        problem = f"aliases repeat over {ALIASED_VALUES_MAX:,} values, the limit"
        raise _MalformedError(event, problem)
    if depth > DEPTH_MAX:
        raise _MalformedError(event, TOO_DEEP)


def _sequence(collection: _Collection) -> list[Any]:
    return [item for item in collection.items if item is not None]


def _mapping(collection: _Collection) -> dict[str, Any]:
    keys, values = collection.items[::2], collection.items[1::2]
    if not all(type(key) is str for key in keys):
        problem = "a key is not a string. Is this a template that has yet to be rendered?"
        raise _MalformedError(collection.start, problem)
    pairs = list(zip(keys, values, strict=True))
    try:
        return mapping_of(_merged(pairs, collection) if _MERGE_KEY in keys else pairs)
    except RepeatedKeyError as error:
        hint = ". Is a `---` missing?" if error.key in ("apiVersion", "kind", "metadata") else ""
        raise _MalformedError(collection.start, f"from here on, {error}{hint}") from error


def _merged(pairs: list[tuple[str, Any]], collection: _Collection) -> list[tuple[str, Any]]:
    """A mapping's own keys win over merged ones, and an earlier source over a later."""
    inherited: dict[str, Any] = {}
    for value in (value for key, value in reversed(pairs) if key == _MERGE_KEY):
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise _MalformedError(collection.start, "`<<` can only merge mappings")
            inherited |= source
    own = [(key, value) for key, value in pairs if key != _MERGE_KEY]
    overridden = {key for key, _ in own}
    return [pair for pair in inherited.items() if pair[0] not in overridden] + own


def _describe(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    index = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in (error.problem or ""):
        # libyaml reads ahead, so it can reach its own, higher limit first.
        return f"{source}:{index + 1}: {TOO_DEEP}"
    line = "".join(text.splitlines()[index : index + 1])
    message = f"{source}:{index + 1}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != index:
        message += f", {error.context} from line {error.context_mark.line + 1}"
    if "\t" in line:
        return f"{message}. Indent with spaces, not tabs"
    if line.startswith("```"):
        return f"{message}. Remove the Markdown fence"
    if "{{" in line:
        return f"{message}. Is this a template that has yet to be rendered?"
    return message
