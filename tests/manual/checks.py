"""What can be checked of a command without running it. Each takes its words and its folder."""

import re
import tomllib

import click
import yaml

from berth_cli.main import main
from tests.manual.pages import ROOT

_COMPOSE_FILES = (ROOT / "docker-compose.yml", ROOT / "deploy" / "compose.cluster.yml")
_COMPOSE_WORDS = {"docker", "compose", "up", "down", "--detach", "--wait", "--profile"}


def compose_services():
    return yaml.safe_load(_COMPOSE_FILES[0].read_text())["services"]


def compose_knows_it(words, folder):
    services = compose_services()
    profiles = {name for each in services.values() for name in each.get("profiles", ())}
    assert {word for word in words if "=" not in word} <= {*_COMPOSE_WORDS, *services, *profiles}
    settings = [word for word in words if "=" in word]
    if (folder / ".env").exists():
        settings += (folder / ".env").read_text().split()
    variables = dict(setting.split("=", 1) for setting in settings)
    its_files_exist(variables.pop("COMPOSE_FILE", "").split(":"), folder)
    read = re.findall(r"\$\{(\w+)", "".join(file.read_text() for file in _COMPOSE_FILES))
    assert set(variables) <= set(read)


def its_files_exist(words, _):
    paths = [word.partition("::")[0] for word in words if word.startswith(("deploy/", "tests/"))]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def the_target_exists(words, _):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {word for word in words[1:] if "=" not in word} <= set(targets)


def the_module_has_its_flags(words, _):
    module = ROOT.joinpath(*words[2].split("."))
    source = (module / "__main__.py" if module.is_dir() else module.with_suffix(".py")).read_text()
    assert [word for word in words if word.startswith("--") and f'"{word}"' not in source] == []


def the_package_has_berth(_words, _):
    assert "berth" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def berth_parses_it(words, _):
    command, arguments = main, words[1:]
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), arguments.pop(0))
    command.make_context("berth", arguments)
