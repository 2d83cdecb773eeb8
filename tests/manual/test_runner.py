"""The runner leaves nothing out, and notices mistakes. tests/demo runs it on the pages."""

import re

import click
import pytest

from tests.manual import checks, exceptions
from tests.manual.pages import PAGES, blocks_in, shell_commands
from tests.manual.runner import changed, shows, way_to_run
from tests.manual.terminal import redirected


def blocks_of(tmp_path, text):
    (tmp_path / "page.md").write_text(text)
    return list(blocks_in(tmp_path / "page.md"))


def test_every_block_has_a_way_to_run_and_every_exception_a_use():
    blocks = [block for page in PAGES for block in blocks_in(page)]
    assert all(map(way_to_run, blocks))
    shell = [block for block in blocks if block.language in ("sh", "console")]
    written = [command for block in shell for command, _ in shell_commands(block)]
    commands = [*written, *map(changed, written)]
    patterns = [*exceptions.CHANGED, *exceptions.NOT_RUN, *exceptions.ANSWER_NO]
    patterns += [*exceptions.FOLLOWERS, *exceptions.SERVICES, *exceptions.LIVE]
    assert [p for p in patterns if not any(re.search(p, each) for each in commands)] == []
    for beginning in exceptions.BLOCKS_NOT_RUN:
        assert any(block.text.startswith(beginning) for block in blocks), beginning
    entered = re.findall(r"compose exec (\S+)", "\n".join(written))
    assert set(entered) <= set(checks.compose_services())


@pytest.mark.parametrize("text", ["```\nberth up\n```", "```go\nfunc main()\n```", "    berth up"])
def test_a_block_with_no_way_to_run_fails(tmp_path, text):
    [block] = blocks_of(tmp_path, text)
    with pytest.raises(AssertionError, match=r"page\.md:1: there is no way to run"):
        way_to_run(block)


def test_a_command_may_take_several_lines(tmp_path):
    commands = ["a \\\n  b", "cat <<EOF\nx\nEOF", "for x in 1\ndo y; done", "z  # it's last"]
    [block] = blocks_of(tmp_path, "\n".join(["```sh", *commands, "```"]))
    assert [command for command, _ in shell_commands(block)] == commands


OUTPUTS = {
    "spacing may differ": ("a  b\nc", "a b c\n", False, True),
    "an ellipsis stands for anything": ("a …\nd", "a b\nc\nd", False, True),
    "a missing line counts": ("a", "a\nb", False, False),
    "a figure counts": ("4 fit", "5 fit", False, False),
    "but not a live one": ("4 on gpu-a1", "15 on gpu-b1", True, True),
    "nor a generated name": ("web-5cc699f5c7-b9nmm", "web-74b6b85f5-x7s6c", True, True),
    "a live word does": ("4 fit", "4 wait", True, False),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_output_is_compared(name):
    shown, output, live, expected = OUTPUTS[name]
    assert shows(shown, output, live) == expected


def test_samples_are_pointed_at_our_ports():
    text = "x --port 8420 http://127.0.0.1:8420/v1"
    assert redirected(text, {8420: 1}) == "x --port 1 http://127.0.0.1:1/v1"


@pytest.mark.parametrize("address", ["https://a.example/", "localhost:8420", "127.0.0.1:5432"])
def test_any_other_address_is_refused_before_it_is_used(address):
    with pytest.raises((AssertionError, KeyError)):
        redirected(address, {8420: 1})


MISTAKES = {
    "docker compose up binders": checks.compose_knows_it,
    "BERTH_NO_SUCH=1 docker compose up": checks.compose_knows_it,
    "docker build -f deploy/Gone .": checks.its_files_exist,
    "make tests": checks.the_target_exists,
    "python -m tests.faults --sed 7": checks.the_module_has_its_flags,
    "berth up --port high": checks.berth_parses_it,
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_command_that_is_not_run_is_still_checked(command, tmp_path):
    with pytest.raises((AssertionError, click.UsageError)):
        MISTAKES[command](command.split(), tmp_path)
