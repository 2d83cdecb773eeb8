"""--config, for commands that read the file themselves."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from berth.model.config import Config
from berth_cli.options import Command, option
from berth_cli.output.text import tell


def config_option(meaning: str, **settings: Any) -> Callable[[Command], Command]:
    return option(
        "--config", type=click.Path(path_type=Path), metavar="FILE", help=meaning, **settings
    )


def read_config_aloud(path: Path | None) -> Config:
    from berth.config import read_config

    config, notes = read_config(path)
    tell(notes)
    return config
