"""A field at its default is not stored, and an unknown one is ignored.

So a new name or default would silently change what old logs, rows and exports mean. Fields may be
added: `python -m tests.store.test_stored_fields` appends them to the list.
"""

from pathlib import Path

import msgspec
from msgspec import inspect

from berth.events.types import Event

LISTED = Path(__file__).with_name("stored_fields.txt")


def structs_in(item, found):
    if isinstance(item, inspect.StructType):
        if item.cls in found:
            return
        found[item.cls] = item
    if isinstance(item, inspect.Type | inspect.Field):
        item = msgspec.structs.astuple(item)
    if isinstance(item, tuple):
        for part in item:
            structs_in(part, found)


def structs_of(kind):
    found = {}
    structs_in(inspect.type_info(kind), found)
    return found.values()


def default_of(field):
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return msgspec.json.encode(value).decode()


def stored_fields():
    return {
        f"{struct.tag or struct.cls.__name__} {field.encode_name} {default_of(field)}"
        for struct in structs_of(Event)
        for field in struct.fields
    }


def test_no_stored_field_changes_its_name_or_default():
    listed = set(LISTED.read_text().splitlines())
    assert 'Pod phase "Pending"' in listed
    assert listed - stored_fields() == set()


def test_every_stored_field_is_listed():
    new = stored_fields() - set(LISTED.read_text().splitlines())
    assert not new, "run `python -m tests.store.test_stored_fields`"


if __name__ == "__main__":
    lines = stored_fields() | set(LISTED.read_text().splitlines())
    LISTED.write_text("".join(f"{line}\n" for line in sorted(lines)))
