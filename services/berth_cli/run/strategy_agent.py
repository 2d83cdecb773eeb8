"""`berth run strategy-agent`."""

import re
from pathlib import Path
from typing import Any

import click

from berth.runtime.settings import Settings
from berth_cli.options import option
from berth_cli.run.common import PATH, kubeconfig_option, start


def _node_name(_: click.Context, __: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]{1,253}", name):
        raise click.BadParameter(f"{name!r} is not a node's name; `kubectl get nodes` lists them")
    return name


@click.command("strategy-agent")
@option("--node-name", required=True, callback=_node_name, help="This node's name in Kubernetes.")
@kubeconfig_option
@option(
    "--data-dir",
    type=PATH,
    help="For keys and strategies.  [default: berth/strategy-agent in the user's data folder]",
)
@option(
    "--proc",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/proc",
    help="The host's /proc.",
)
@option(
    "--priority-type",
    type=click.Choice(["int", "bool"]),
    default="int",
    help="How `priority` is sent: int for Gthulhu 0.6.0 and later, bool for earlier ones.",
)
@option(
    "--cache-ttl-seconds",
    type=click.IntRange(0, 86400),
    default=300,
    help="The longest that an answer is reused, even if nothing changes.",
)
@option("--host", default=Settings.host, help="The address to listen on.")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    help="For Gthulhu, /healthz, /readyz and /metrics.",
)
def strategy_agent(**given: Any) -> None:
    """Tell a node's Gthulhu which processes to favour."""
    from berth_strategy_agent.service import serve

    start(serve, given, own_probes=True)
