"""Say whether a manifest fits, and how many more replicas would."""

from datetime import datetime
from typing import Any

import click

from berth.model.config import Config
from berth.questions.requests import FitQuestion, FitRequest
from berth_cli.options import EXIT_NO, option
from berth_cli.output.text import print_json
from berth_cli.output.what_if import print_fit
from berth_cli.sources import ask, to_send, what_if_options


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@option("-n", "--namespace", metavar="NAME", help="For the objects that name no namespace.")
@option("--upgrade", is_flag=True, help="Replace the workloads of the same name, by a rollout.")
@what_if_options
def fit(
    files: tuple[str, ...],
    namespace: str | None,
    upgrade: bool,
    at: datetime | None,
    config: Config | None,
    output: str,
    **source: Any,
) -> None:
    """Say whether a manifest fits, how many more replicas would, and what runs out first.

    Each FILE is YAML or JSON, a folder of them, or - for standard input. Nothing is written to
    the cluster. Exits with status 1 if any pod does not fit, or if anything could not be judged.

    \b
    berth fit web.yaml
    helm template ./chart | berth fit --upgrade -n shop -
    """
    request = FitRequest(to_send(files), config, namespace, upgrade)
    found = ask(FitQuestion(request, at), **source)
    (print_json if output == "json" else print_fit)(found)
    if not found.fits:
        click.get_current_context().exit(EXIT_NO)
