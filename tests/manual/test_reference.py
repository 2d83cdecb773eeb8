"""The generated reference says what the code does."""

import click
import pytest

from berth_cli.main import main
from tests.manual.reference import GENERATED, commands_reference, up_to_date


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_the_page_is_up_to_date(page):
    assert page.read_text() == up_to_date(page), "Run `python -m tests.manual.reference`."


def test_a_new_flag_changes_the_reference(monkeypatch):
    why = main.get_command(click.Context(main), "why")
    flag = click.Option(["--tone"], type=click.Choice(["a", "b"]), help="Unlike --wide.")
    monkeypatch.setattr(why, "params", [*why.params, flag])
    assert r"| `--tone [a\|b]` |  | Unlike `--wide`. |" in commands_reference()
