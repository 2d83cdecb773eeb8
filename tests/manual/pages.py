"""The README and the manual, parsed."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    file_name: str | None
    """Set if the paragraph before the block is only "`NAME`:"."""


@cache
def tokens_of(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def blocks_in(page):
    paragraph = ""
    for token in tokens_of(page):
        if token.type == "inline":
            paragraph = token.content
        elif token.type in ("fence", "code_block"):
            caption, paragraph = re.fullmatch(r"`([\w.]+)`:", paragraph), ""
            place = f"{page.name}:{token.map[0] + 1}"
            yield Block(place, token.info, token.content, caption and caption[1])


def shell_commands(block):
    """Each command of a `sh` or `console` block, with the output shown for it or None."""
    if block.language == "console":
        _, *prompts = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
        assert prompts, f"{block.place} has no `$ ` prompt"
        return [tuple(each.split("\n", 1)) for each in prompts]
    commands, unfinished = [], ""
    for line in block.text.splitlines(keepends=True):
        unfinished += line
        if _is_whole(unfinished):
            commands.append(unfinished.strip())
            unfinished = ""
    assert not unfinished, f"{block.place} is not valid shell"
    return [(command, None) for command in commands if command]


def _is_whole(command):
    # An open here-document is only a warning.
    syntax = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not (command.endswith("\\\n") or syntax.returncode or syntax.stderr)
