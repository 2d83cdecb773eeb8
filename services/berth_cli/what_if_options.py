"""What `berth fit` and `berth drain` share."""

from pathlib import Path

import click

from berth_cli.notes import read_config_aloud
from berth_cli.options import Command, option, output_option, server_option
from berth_cli.past_options import at_option, from_option


def what_if_options(command: Command) -> Command:
    config_option = option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        callback=lambda _context, _flag, path: path and read_config_aloud(path),
        help="Judge by this configuration, in place of the one that Berth ran with.",
    )
    return at_option(config_option(from_option(output_option(server_option(command)))))
