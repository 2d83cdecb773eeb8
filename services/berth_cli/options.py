"""Flags that several commands share, and the rule that every flag has a BERTH_* variable."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """`click.option`, with `--data-dir` also read from BERTH_DATA_DIR."""
    flag = next(name for name in names if name.startswith("--"))
    variable = "BERTH_" + flag.removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", True)
    return click.option(*names, envvar=variable, show_envvar=True, **settings)


def output_option(command: Command) -> Command:
    return option(
        "-o",
        "--output",
        type=click.Choice(["table", "json"]),
        default="table",
        help="A table, or one JSON object a line.",
    )(command)


def observe_option(command: Command) -> Command:
    return option(
        "--observe",
        is_flag=True,
        help="Only judge other schedulers' placements, and write nothing to Kubernetes.",
    )(command)


def server_option(command: Command) -> Command:
    return option(
        "--server", default="http://127.0.0.1:8420", metavar="URL", help="Berth's HTTP API."
    )(command)
