"""What `berth fit` and `berth drain` share."""

from pathlib import Path

import click

from berth.model.config import Config
from berth_cli.decision_table import printable
from berth_cli.options import Command, option, output_option, server_option
from berth_cli.past_options import at_option, from_option

EXIT_NO = 1


def what_if_options(command: Command) -> Command:
    config_option = option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        callback=lambda _context, _flag, path: path and _read_config(path),
        help="Judge by this configuration, in place of the one that Berth ran with.",
    )
    return at_option(config_option(from_option(output_option(server_option(command)))))


def _read_config(path: Path) -> Config:
    from berth.config import read_config

    config, notes = read_config(path)
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)
    return config
