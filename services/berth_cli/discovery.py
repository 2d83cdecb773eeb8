"""A group whose commands are the modules of a package, imported only when needed."""

import ast
import importlib
import pkgutil
from pathlib import Path
from types import ModuleType
from typing import Any

import click


class PackageGroup(click.Group):
    """The module `node_watcher` offers the command `node-watcher`, as a function of its name."""

    def __init__(self, *arguments: Any, package: ModuleType, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(self._package.__path__))
        return sorted(name.replace("_", "-") for name in names if name != "common")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        module = importlib.import_module(f"{self._package.__name__}.{name}")
        command: click.Command = getattr(module, name)
        return command


class SummarisedGroup(PackageGroup):
    """Lists its commands by their modules' docstrings, so that its help imports none of them."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, self._summary(name)) for name in self.list_commands(ctx)])

    def _summary(self, command: str) -> str:
        file = Path(self._package.__path__[0], f"{command.replace('-', '_')}.py")
        return ast.get_docstring(ast.parse(file.read_bytes())) or ""
