"""The README and the manual link to what exists, and show commands that exist."""

import re
import shlex
from urllib.parse import unquote, urlsplit

import click
import pytest

from berth_cli.main import main
from tests.manual.pages import MANUAL, PAGES, README, ROOT, tokens_of

# At a line's start, or after a prompt, a pipe, a variable's value or Compose's `exec api`.
_COMMAND = re.compile(
    r"(?:^|[$|;(] ?|&& |=\S+ |exec api )(?:\.venv/bin/)?berth (.*?)(?= [|<>#]| &&|[;)]|$)"
)
_SHELL_BLOCKS = ("", "sh", "console", "text")


def links_in(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in tokens_of(page))
    return [target for target in targets if target and not urlsplit(target).scheme]


def anchors_in(page):
    """As GitHub makes them."""
    tokens, anchors = tokens_of(page), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            anchors.add(anchor)
    return anchors


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors_in(target))


def commands_in(page):
    for token in tokens_of(page):
        if token.type == "code_inline" or (token.type == "fence" and token.info in _SHELL_BLOCKS):
            for line in token.content.replace("\\\n", " ").splitlines():
                yield from _COMMAND.findall(line)


def unknown_words(line):
    """The commands and flags of `berth LINE` that do not exist. Capitals are a placeholder."""
    command, words = main, shlex.split(line)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name = words.pop(0)
        if name.isupper():
            return []
        command = command.get_command(click.Context(command), name)
        if command is None:
            return [name]
    known = {"-h", "--help"}
    for parameter in command.params:
        known.update(parameter.opts, parameter.secondary_opts)
    flags = [word.partition("=")[0] for word in words if word.startswith("-") and word != "-"]
    return [flag for flag in flags if flag not in known]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_what_exists(page):
    assert [link for link in links_in(page) if not resolves(page, link)] == []
    assert {line: words for line in commands_in(page) if (words := unknown_words(line))} == {}


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_in(README)}
    assert set(MANUAL) - linked == set()


# The page that lists a part of the pinned interfaces, and the name that it must have for a line.
LISTS = {
    "commands": ("commands.md", r"command: berth (?!run )(?:\w+ )?(\w+)$"),
    "routes": ("api.md", r"route: \w+ (/\S+)$"),
    "the feed's types": ("feed.md", r"feed: type (\S+)$"),
    "the client": ("records.md", r"python: berth\.client\.(?:Client\.)?([A-Za-z]\w*)$"),
    "SQL": ("records.md", r"sql: \w+\.(\w+)"),
    "metrics": ("telemetry.md", r"metric: (\w+)"),
}


@pytest.mark.parametrize("part", LISTS)
def test_the_manual_lists_all_that_is_public(part):
    page, pattern = LISTS[part]
    pinned = (ROOT / "tests" / "manual" / "interfaces.txt").read_text()
    names = re.findall(f"^{pattern}", pinned, re.MULTILINE)
    code = [each.content for each in tokens_of(ROOT / "docs" / page) if each.type == "code_inline"]
    assert names
    assert set(names) - set(re.findall(r"[\w/{}.-]+", " ".join(code))) == set()


def test_the_checks_notice_mistakes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# In `berth up`\n\n"
        "| [a](#in-berth-up) | [b](#gone) | ![c](gone.png) |\n|---|---|---|\n\n"
        "`berth feed delete x`\n\n"
        "```sh\ncat f | berth simulate - --al  # --not-a-flag\n"
        "$ berth run api \\\n  --port=1 --retention 1d > out\n```\n"
    )
    assert [link for link in links_in(page) if not resolves(page, link)] == ["#gone", "gone.png"]
    found = [unknown_words(line) for line in commands_in(page)]
    assert found == [[], ["delete"], ["--al"], ["--retention"]]
