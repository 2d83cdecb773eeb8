"""The entry point: finds the commands and turns errors into exit statuses."""

import os
import sys

import click

from berth.errors import BerthError, CannotTellError
from berth_cli import commands
from berth_cli.completion import add_completions
from berth_cli.discovery import SummarisedGroup

EXIT_CANNOT_TELL = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

_LEADING_FLAGS = ("--kubeconfig", "--context", "--namespace", "-n")


class _Commands(SummarisedGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, the flags that choose the cluster may come before the command."""
        at = 0
        while at < len(args) and args[at].startswith(("--direct", *_LEADING_FLAGS)):
            at += 2 if args[at] in _LEADING_FLAGS else 1
        if at < len(args) and not args[at].startswith("-"):
            end = at + 1 + (args[at] == "plan")  # Its flags belong to its subcommand.
            args = [*args[at:end], *args[:at], *args[end:]]
        elif not ctx.resilient_parsing:
            args = args[at:]
        return super().parse_args(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = super().get_command(ctx, cmd_name)
        if command and ctx.resilient_parsing:
            add_completions(command)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CannotTellError as error:
            click.echo(f"Cannot tell: {error}.", err=True)
            ctx.exit(EXIT_CANNOT_TELL)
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
    epilog="Exit status: 0 done, 1 no or cannot tell, 2 bad input or an unreachable part.",
)
@click.version_option(package_name="kube-berth", prog_name="berth")
def main() -> None:
    """A Kubernetes scheduler that can say why.

    With nothing but a kubeconfig, try `kubectl berth why POD`, which is `berth --direct why POD`.
    To see Berth schedule, try `berth up --demo`, then `berth watch` in a second terminal.
    """
