"""Each file in `stored` is a batch as the log holds it. Add to them; never change what is there."""

import json
from pathlib import Path

import pytest
from msgspec import Struct, inspect
from msgspec.structs import fields

from berth.errors import InputError
from berth.events.batch import Batch
from berth.events.types import Event, decode_events, encode_events
from tests.builders import NOW

EXAMPLES = sorted(Path(__file__).with_name("stored").glob("*.json"))


def holds(whole, part):
    """Whether all of `part` is in `whole`, which may have gained fields since."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_a_stored_event_opens_whole(example):
    stored = example.read_bytes()
    rewritten = encode_events(decode_events(stored, example.name))
    assert holds(json.loads(rewritten), json.loads(stored))
    assert Batch(1, "any", NOW, rewritten).is_checkpoint == example.stem.startswith("checkpoint")


def declared_fields(info):
    if isinstance(info, inspect.StructType):
        yield from (f"{info.cls.__name__}.{field.name}" for field in info.fields)
    for part in (
        *(field.type for field in getattr(info, "fields", ())),
        *getattr(info, "types", ()),
        *(getattr(info, name) for name in ("item_type", "value_type") if hasattr(info, name)),
    ):
        yield from declared_fields(part)


def fields_in_use(value):
    if isinstance(value, Struct):
        for field in fields(value):
            item = getattr(value, field.name)
            if item not in (field.default, {}):
                yield f"{type(value).__name__}.{field.name}"
            yield from fields_in_use(item)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in_use(item)


def test_every_event_and_every_field_has_an_example():
    info = inspect.type_info(Event)
    assert {path.stem for path in EXAMPLES} == {event.tag for event in info.types}
    stored = [decode_events(path.read_bytes(), path.name) for path in EXAMPLES]
    assert set(declared_fields(info)) - set(fields_in_use(stored)) == set()


def test_an_event_from_a_newer_version_is_refused_by_name():
    with pytest.raises(InputError, match=r"message 7 of the log .*changed\.v9.* newer version"):
        Batch(7, "cluster", NOW, b'[{"type": "changed.v9"}]').events()
