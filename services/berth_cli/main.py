"""The entry point: finds the commands and turns errors into exit statuses."""

import os
import sys

import click

from berth.errors import BerthError
from berth_cli import commands
from berth_cli.discovery import SummarisedGroup

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class _Commands(SummarisedGroup):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BerthError as error:
            click.echo(f"berth: {error}", err=True)
            ctx.exit(EXIT_BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(EXIT_BROKEN_PIPE)


@click.group(
    "berth",
    cls=_Commands,
    package=commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 the answer is no, 2 bad input or an unreachable part.",
)
@click.version_option(package_name="kube-berth", prog_name="berth")
def main() -> None:
    """A Kubernetes scheduler that can say why.

    Try `berth up --demo`, then `berth watch` in a second terminal.
    """
