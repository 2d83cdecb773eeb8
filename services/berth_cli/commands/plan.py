"""Plan which nodes to add, or which can go. Changes nothing."""

from datetime import datetime
from typing import Any

import click

from berth.errors import InputError
from berth.model.config import Config
from berth.questions.capacity_requests import AddQuestion, AddRequest, RemoveQuestion, RemoveRequest
from berth_cli.options import EXIT_NO, option
from berth_cli.output.plans import print_add_plan, print_remove_plan
from berth_cli.output.progress import showing_progress
from berth_cli.output.text import print_json
from berth_cli.sources import ask, to_send, what_if_options


@click.group()
def plan() -> None:
    """Plan which nodes to add, or which can go. The engine checks each plan."""


@plan.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@option(
    "--node-types",
    metavar="FILE",
    help="Node objects, each perhaps with the annotations berth.dev/price and berth.dev/limit.  "
    "[default: the cluster's own pools]",
)
@option("-n", "--namespace", metavar="NAME", help="For the objects that name no namespace.")
@what_if_options
def add(
    files: tuple[str, ...],
    node_types: str | None,
    namespace: str | None,
    at: datetime | None,
    config: Config | None,
    output: str,
    **source: Any,
) -> None:
    """Find the fewest nodes, or the cheapest, that place the waiting pods and the files' workloads.

    Exits with status 1 if a pod would still wait, or if anything could not be judged.

    \b
    berth plan add
    berth plan add new-app.yaml --node-types machines.yaml
    """
    if node_types == "-" and ("-" in files or str(source["from_path"]) == "-"):
        raise InputError("standard input cannot be both --node-types and another file")
    types = to_send([node_types] if node_types else [])
    if node_types and not types:
        raise InputError(f"{node_types}: there is no Node")
    request = AddRequest(to_send(files), types, config, namespace)
    [found] = showing_progress(ask(AddQuestion(request, at), **source))
    (print_json if output == "json" else print_add_plan)(found)
    if found.unplaceable or found.unknown:
        click.get_current_context().exit(EXIT_NO)


@plan.command()
@option("-l", "--selector", metavar="LABELS", help="Only nodes with these labels may go.")
@option("--survive", type=click.Choice(["node", "zone"]), help="Keep enough room to lose any one.")
@option("--ignore-local-storage", is_flag=True, help="Also move pods with an emptyDir or hostPath.")
@what_if_options
def remove(
    selector: str | None,
    survive: Any,
    ignore_local_storage: bool,
    at: datetime | None,
    config: Config | None,
    output: str,
    **source: Any,
) -> None:
    """Find the most nodes that can go together, where their pods would land, and what holds each
    of the others.

    Nothing is cordoned or evicted. Exits with status 1 if it cannot tell.

    \b
    berth plan remove
    berth plan remove -l pool=general --survive zone
    """
    if selector and not selector.isascii():
        raise InputError(f"{selector!a} is no label selector, which is ASCII")
    request = RemoveRequest(selector, survive, ignore_local_storage, config)
    [found] = showing_progress(ask(RemoveQuestion(request, at), **source))
    (print_json if output == "json" else print_remove_plan)(found)
    if found.unknown:
        click.get_current_context().exit(EXIT_NO)
