"""Schedule the recorded history again under another configuration, and compare."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from berth.client.types import JobProgress
from berth.errors import InputError
from berth.history.backtest.answer import Backtest, Sample
from berth.model.config import Config
from berth.questions.capacity_requests import BacktestRequest
from berth_cli.options import config_option, config_override, option, output_option, server_option
from berth_cli.options.queries import TIME_FORMS, time_option
from berth_cli.output.backtest import print_backtest
from berth_cli.output.backtest_page import backtest_page
from berth_cli.output.progress import showing_progress
from berth_cli.output.text import print_json
from berth_cli.remote import Remote

_FILE: dict[str, Any] = {"type": click.Path(dir_okay=False, path_type=Path), "metavar": "FILE"}


@click.command()
@config_option("The candidate.  [default: the recorded one, which tests the backtest itself]")
@time_option("--since", f"Begin at TIME: {TIME_FORMS}.")
@time_option("--until", "End at TIME.")
@option("--html", help="Also draw both sides over time, in one self-contained page.", **_FILE)
@option("--from", "export_file", help="Read a file from `berth export`, and no server.", **_FILE)
@output_option
@server_option
def backtest(
    config: Path | None,
    since: datetime | None,
    until: datetime | None,
    html: Path | None,
    export_file: Path | None,
    output: str,
    server: str,
) -> None:
    """Run the recorded arrivals, lifetimes and node changes again under another configuration.

    Each placement changes what the next pod finds, so the effects add up, which they do not in
    `berth replay --config`. Nothing is written to the cluster or to the history.

    \b
    berth backtest --config examples/pack-tightly.yaml --since 1d --html backtest.html
    """
    candidate = config_override(config)
    if html and not html.parent.is_dir():
        raise InputError(f"--html: there is no folder {html.parent}")
    if export_file:
        items = _from_file(export_file, candidate, since, until)
    else:
        request, found = BacktestRequest(candidate), Sample | Backtest
        items = Remote(server).stream("/v1/backtest", found, request, since=since, until=until)
    results = list(showing_progress(items))
    samples, summary = [each for each in results if isinstance(each, Sample)], results[-1]
    assert isinstance(summary, Backtest)
    version = candidate and candidate.kubernetes_version
    names = [config and config.name, version and f"Kubernetes {version}"]
    name = " and ".join(map(str, filter(None, names))) or "the recorded configuration"
    if output == "json":
        for item in results:
            print_json(item)
    else:
        print_backtest(summary, name)
    if html:
        try:
            html.write_text(backtest_page(summary, samples, name), "utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"{html}: {(error.strerror or str(error)).lower()}") from error


def _from_file(
    path: Path, config: Config | None, since: datetime | None, until: datetime | None
) -> Iterator[Sample | Backtest | JobProgress]:
    from berth.history.backtest import run
    from berth.history.export_file import ExportFile

    return run.backtest(ExportFile(path), config, since, until)
