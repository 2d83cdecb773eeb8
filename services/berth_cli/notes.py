"""Notes about the user's files, on standard error."""

from collections.abc import Iterable
from pathlib import Path

import click

from berth.model.config import Config
from berth_cli.decision_table import printable


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)


def read_config_aloud(path: Path | None) -> Config:
    from berth.config import read_config

    config, notes = read_config(path)
    tell(notes)
    return config
