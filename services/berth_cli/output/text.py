"""Single lines: JSON on standard output, and notes on standard error."""

import json
import re
from collections.abc import Iterable

import click
import msgspec

# Controls, and the marks that break a line or reverse its direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escapes as JSON does, so JSON stays valid and means the same."""
    return _UNPRINTABLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def print_json(item: object) -> None:
    click.echo(printable(msgspec.json.encode(item).decode()).encode())


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)
