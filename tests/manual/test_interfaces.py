"""What users' programs rely on, one fact a line. docs/interfaces.md makes the promise.

A line may be added, but never changed or removed. To append the new ones:
`python -m tests.manual.test_interfaces`.
"""

import inspect
import json
from functools import cache
from pathlib import Path
from typing import Unpack, get_args, get_origin

import click

from berth import client, plugins
from berth.model.decision import Outcome
from berth.store import feed_events
from berth_api.app import create_app
from berth_cli.main import main

PINNED = Path(__file__).with_name("interfaces.txt")
VALUES_SCHEMA = Path(__file__).parents[2] / "deploy" / "helm" / "berth" / "values.schema.json"

# Litestar's own, and the page's files.
_INTERNAL_ROUTES = ("/schema", "/web/")
# docs/plugins.md makes only these members of these classes public.
_PARTLY_PUBLIC = {
    plugins.Node: ("name", "labels", "allocatable"),
    plugins.Nodes: ("__len__", "column", "allocatable", "requested"),
    plugins.Pod: ("name", "namespace", "uid", "labels", "priority", "requests"),
}


def command_lines(command, path):
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for number, argument in enumerate(arguments, 1):
        form = argument.name.upper() + ("..." if argument.nargs == -1 else "")
        yield f"{path} argument {number} {form if argument.required else f'[{form}]'}"
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{path} {line}" for line in option_lines(option))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), f"{path} {name}")


def option_lines(option):
    flag = max(option.opts, key=len)
    facts = [flag, "" if option.is_flag else "VALUE", "required" if option.required else ""]
    if option.envvar:
        facts.append(f"${option.envvar}")
    if isinstance(option.default, str | int | float | Path) and not option.is_flag:
        facts.append(f"default={option.default}")
    yield " ".join(filter(None, facts))
    yield from (f"{flag} or {name}" for name in option.opts + option.secondary_opts if name != flag)
    yield from (f"{flag} takes {choice}" for choice in getattr(option.type, "choices", ()))


def route_lines():
    app = create_app(backend=None, callers=None)
    for route in app.routes:
        if not route.path.startswith(_INTERNAL_ROUTES):
            yield from (f"{method} {route.path_format}" for method in route.methods - {"OPTIONS"})
    for path, operations in app.openapi_schema.to_schema()["paths"].items():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] != "path":
                    need = " required" if parameter["required"] else ""
                    yield f"{method.upper()} {path} {parameter['in']} {parameter['name']}{need}"


def python_lines(module):
    for name in module.__all__:
        item, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        for base in item.__mro__[1:]:
            if base.__name__ in module.__all__:
                yield f"{path} is a {base.__name__}"
        for number, field in enumerate(getattr(item, "_fields", ()), 1):
            yield f"{path} field {number} {field}"
        for member in public_members(item):
            yield f"{path}.{member}"
            if inspect.isfunction(method := getattr(item, member)):
                yield from (f"{path}.{member} {line}" for line in parameter_lines(method))


def public_members(item):
    if item in _PARTLY_PUBLIC:
        return [name for name in _PARTLY_PUBLIC[item] if hasattr(item, name)]
    ours = [base for base in item.__mro__ if base.__module__.startswith("berth.")]
    names = {name for base in ours for name in vars(base)}
    return [name for name in names if name == "__init__" or not name.startswith("_")]


def parameter_lines(method):
    """Without types, whose text differs between versions of Python and NumPy."""
    _, *parameters = inspect.signature(method).parameters.values()
    for number, parameter in enumerate(parameters, 1):
        if get_origin(parameter.annotation) is Unpack:
            [keywords] = get_args(parameter.annotation)
            yield from (f"keyword {name}" for name in keywords.__annotations__)
        else:
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"parameter {number}"
            yield f"{place} {parameter.replace(annotation=parameter.empty)}"


def feed_lines():
    types = (*get_args(Outcome), *feed_events._BIND_TYPES.values(), feed_events._PREEMPTED)
    yield from (f"type {name}" for name in types)
    yield from (f"field {name}" for name in feed_events.CloudEvent.__struct_encode_fields__)


def value_lines(schema, definitions, prefix=""):
    for key, value in schema.get("properties", {}).items():
        value = definitions[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
        yield prefix + key
        yield from (f"{prefix}{key} takes {choice}" for choice in value.get("enum", ()))
        yield from value_lines(value, definitions, f"{prefix}{key}.")


@cache
def offered():
    schema = json.loads(VALUES_SCHEMA.read_text())
    parts = {
        "command": command_lines(main, "berth"),
        "route": route_lines(),
        "python": (*python_lines(client), *python_lines(plugins)),
        "feed": feed_lines(),
        "helm": value_lines(schema, schema["definitions"]),
    }
    return {f"{part}: {line}" for part, lines in parts.items() for line in lines}


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_is_removed_or_changed():
    lost = sorted(pinned() - offered())
    assert not lost, "Users rely on these. Keep them, and add beside them:\n" + "\n".join(lost)


def test_all_that_is_public_is_pinned():
    new = sorted(offered() - pinned())
    advice = "To promise these for good, run `python -m tests.manual.test_interfaces`:\n"
    assert not new, advice + "\n".join(new)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | offered())))
