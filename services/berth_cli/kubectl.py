"""The programs that kubectl looks for: the plugin, and its completion."""

import sys

import click
from click.shell_completion import ShellComplete

from berth_cli.main import main as berth

_NO_FILE_NAMES = ":4"
_FILE_NAMES = ":0"


def _direct() -> dict[str, dict[str, object]]:
    direct: dict[str, object] = {"direct": True}
    commands = dict.fromkeys(berth.list_commands(click.Context(berth)), direct)
    return commands | {"plan": {"add": direct, "remove": direct}}


def main() -> None:
    """`kubectl-berth`, which is `berth --direct`."""
    berth(prog_name="kubectl berth", default_map=_direct())


def complete() -> None:
    """`kubectl_complete-berth`. Its last argument is the word being typed, which may be empty."""
    *words, incomplete = sys.argv[1:] or [""]
    completer = ShellComplete(berth, {"default_map": _direct()}, "kubectl berth", "")
    items = completer.get_completions(words, incomplete)
    plain = [item for item in items if item.type == "plain"]
    for item in plain:
        click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_NO_FILE_NAMES if plain == items else _FILE_NAMES)
