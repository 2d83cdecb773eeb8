"""`berth export`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import click

from berth.errors import InputError, UnavailableError
from berth.past.export_reader import ExportReader
from berth.past.source import Span
from berth_cli.decision_filters import time_flag
from berth_cli.decision_table import clock, print_json, printable
from berth_cli.options import option, output_option, server_option
from berth_cli.progress import with_progress
from berth_cli.remote import Remote

_MEGABYTE = 10**6


@click.command(short_help="Write a range of the history as one file.")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@option(
    "--since",
    metavar="TIME",
    callback=time_flag,
    help="RFC 3339, a date (UTC), or how long ago (90m, 2d).  [default: the history's start]",
)
@option("--until", metavar="TIME", callback=time_flag, help="[default: now]")
@output_option
@server_option
def export(
    file: Path, server: str, output: str, since: datetime | None, until: datetime | None
) -> None:
    """Write a range of the history to FILE, which `--from FILE` reads with no servers.

    It holds the whole cluster's scheduling fields, names and labels among them, from the
    checkpoint before --since. It holds no environment variables, arguments or secrets.

    \b
    berth export --since 2h incident.berth
    berth replay --from incident.berth
    """
    if file.name == "-" or (file.exists() and not file.is_file()):
        raise InputError(f"{file}: an export needs an ordinary file")
    span = _save(_download(Remote(server), since, until), file)
    size_bytes = file.stat().st_size
    if output == "json":
        print_json({"file": str(file), "bytes": size_bytes, "since": span[0], "until": span[1]})
    else:
        between = f"from {clock(span.first)} to {clock(span.last)} UTC"
        click.echo(printable(f"Wrote {file}: {size_bytes:,} bytes, {between}."))


def _download(remote: Remote, since: datetime | None, until: datetime | None) -> Iterator[bytes]:
    with remote.open("/v1/export", since=since, until=until) as response:
        yield from with_progress(iter(lambda: response.read(_MEGABYTE), b""), "MB written")


def _save(chunks: Iterable[bytes], file: Path) -> Span:
    """A file that is there stays as it is until the new one is whole."""
    partial = file.with_name(f".{os.getpid()}.berth-export")
    try:
        with partial.open("wb") as stream:
            stream.writelines(chunks)
        try:
            span = ExportReader(partial).contents.span
        except InputError:
            raise UnavailableError("the api did not send a whole export; try again") from None
        partial.replace(file)
        return span
    except OSError as error:
        raise InputError(f"{file}: {(error.strerror or str(error)).lower()}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
