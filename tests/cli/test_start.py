"""What a command loads before it begins, which is most of the time that a short one takes."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from berth_cli.main import main

HEAVY = {"aiohttp", "kubernetes", "nats", "numpy", "psycopg", "sqlalchemy", "yaml"}
LOADS = {
    "berth_cli.commands.history": set(),
    "berth_cli.commands.why": set(),
    "berth_cli.commands.simulate": {"numpy", "yaml"},
    "berth_cli.commands.doctor": {"aiohttp", "yaml"},
}


def loaded_by(program):
    script = f"import sys\n{program}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_imports_no_command():
    loaded = loaded_by("from berth_cli.main import main; main(['--help'], standalone_mode=False)")
    assert "berth_cli.commands" in loaded
    assert [name for name in loaded if name.startswith("berth_cli.commands.")] == []


def test_help_gives_each_command_one_line_that_says_what_it_does():
    listing = CliRunner().invoke(main, ["--help"], terminal_width=100).stdout
    lines = listing.partition("Commands:\n")[2].partition("\n\n")[0].splitlines()
    summaries = dict(line.split(maxsplit=1) for line in lines)
    assert list(summaries) == main.list_commands(click.Context(main))
    assert summaries["why"] == "Say why a pod waits, or why it went to its node."


@pytest.mark.parametrize("module", LOADS)
def test_a_command_loads_only_the_libraries_that_it_uses(module):
    assert loaded_by(f"import {module}") & HEAVY <= LOADS[module]
