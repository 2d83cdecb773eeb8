"""`berth run scheduling-core`."""

from functools import partial
from typing import Any

import click

from berth_cli.options import observe_option, option
from berth_cli.run.common import (
    config_option,
    kubeconfig_option,
    listen_options,
    log_options,
    start,
)

_FACT_WRITERS = ("topology-updater", "metrics-collector")


def _fact_writers(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in _FACT_WRITERS:
            raise click.BadParameter(f"{name!r} is not {' or '.join(_FACT_WRITERS)}")
    return list(dict.fromkeys(names))


@click.command("scheduling-core")
@log_options
@kubeconfig_option
@config_option
@observe_option
@option(
    "--wait-for",
    default="",
    metavar="SERVICE,...",
    callback=_fact_writers,
    help="Hold the first decision, for at most 20 s, until these are ready: "
    + ", ".join(_FACT_WRITERS),
)
@listen_options(8422)
def scheduling_core(wait_for: list[str], **given: Any) -> None:
    """Decide where pods go."""
    from berth_scheduling_core.service import serve

    start(partial(serve, wait_for=wait_for), given)
