"""What users' programs rely on, one fact a line. docs/interfaces.md makes the promise.

A line may be added, but never changed or removed. To append the new ones:
`python -m tests.manual.test_interfaces`.
"""

import ast
import inspect
import json
import re
import tempfile
from pathlib import Path
from typing import Unpack, get_args, get_origin

import click
import pytest

from berth import client, plugins
from berth.bus import feed
from berth.client.types import BindResult, Preemption
from berth.model.decision import Decision, Outcome
from berth.model.wait import WAIT_ENDED, WAITING, WaitChange
from berth.store import feed_events
from berth_api.app import create_app
from berth_cli.main import main
from tests.recorder.rig import sql, store
from tests.rig import Postgres
from tests.store.test_stored_fields import structs_of

PINNED = Path(__file__).with_name("interfaces.txt")
ROOT = Path(__file__).parents[2]
# Other modules of Berth call these, so they have no underscore. Their docstrings say "Internal".
INTERNAL_MEMBERS = ("reservations", "with_reservations")
VALUES_SCHEMA = ROOT / "deploy" / "helm" / "berth" / "values.schema.json"

# Litestar's own, and the page's files.
_INTERNAL_ROUTES = ("/schema", "/web/")
# docs/plugins.md makes only these members of these classes public.
_PARTLY_PUBLIC = {
    plugins.Node: ("name", "labels", "allocatable"),
    plugins.Nodes: ("__len__", "column", "allocatable", "requested"),
    plugins.Pod: ("name", "namespace", "uid", "labels", "priority", "requests"),
}
# The tables and views of docs/records.md, each with its columns that are not public.
_SQL = {
    "decisions": (),
    "binds": ("ordinal", "era"),
    "evictions": ("ordinal", "era"),
    "refused_evictions": ("era",),
    "set_aside": ("era",),
    "standing": ("document",),
    "wait_changes": ("ordinal", "era"),
    "waits": (),
    "disruptions": (),
    "preemptions": (),
    "gang_attempts": (),
    "pod_versions": ("log", "sequence", "step"),
    "pods": (),
    "node_versions": ("log", "sequence", "era"),
    "gaps": ("log", "sequence", "settled"),
    "events": (),
}
_METRIC_KIND = re.compile("counter|gauge|histogram")
_COLUMNS = """SELECT table_name, column_name, data_type FROM information_schema.columns
    WHERE table_schema = 'public'"""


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
    offered = (name for name in names if name == "__init__" or not name.startswith("_"))
    return [name for name in offered if name not in INTERNAL_MEMBERS]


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
    yield from (f"type {name}" for name in (*types, WAITING, WAIT_ENDED))
    yield from (f"field {name}" for name in feed_events.CloudEvent.__struct_encode_fields__)
    yield f"stream {feed.STREAM}"
    yield f"subject {feed._subject(feed.FeedMessage('', 'TYPE', 'NAMESPACE', b''))}"
    for struct in structs_of(tuple[Decision, BindResult, Preemption, WaitChange]):
        yield from (f"data {struct.cls.__name__}.{field.encode_name}" for field in struct.fields)


def sql_lines(database_url):
    store(database_url)
    for table, column, kind in sql(database_url, _COLUMNS):
        if table in _SQL and column not in _SQL[table]:
            yield f"{table}.{column} {kind}"


def metric_lines():
    """From the source, since a service shows a series only once it has something to say."""
    for path in (*ROOT.glob("services/**/*.py"), *ROOT.glob("shared/**/*.py")):
        source = path.read_text()
        for call in ast.walk(ast.parse(source)) if _METRIC_KIND.search(source) else ():
            match call:
                case ast.Call(function, [ast.Constant(str(name)), *_]):
                    if kind := _METRIC_KIND.search(ast.unparse(function)):
                        yield f"{name}{'_total' * (kind[0] == 'counter')} {kind[0]}"


def value_lines(schema, definitions, prefix=""):
    for key, value in schema.get("properties", {}).items():
        value = definitions[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
        yield prefix + key
        yield from (f"{prefix}{key} takes {choice}" for choice in value.get("enum", ()))
        yield from value_lines(value, definitions, f"{prefix}{key}.")


def offered_with(database_url):
    schema = json.loads(VALUES_SCHEMA.read_text())
    parts = {
        "command": command_lines(main, "berth"),
        "route": route_lines(),
        "python": (*python_lines(client), *python_lines(plugins)),
        "feed": feed_lines(),
        "sql": sql_lines(database_url),
        "metric": metric_lines(),
        "helm": value_lines(schema, schema["definitions"]),
    }
    return {f"{part}: {line}" for part, lines in parts.items() for line in lines}


@pytest.fixture(scope="module")
def offered(postgres_server):
    postgres_server.start()
    return offered_with(postgres_server.create_database())


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_is_removed_or_changed(offered):
    lost = sorted(pinned() - offered)
    assert not lost, "Users rely on these. Keep them, and add beside them:\n" + "\n".join(lost)


def test_all_that_is_public_is_pinned(offered):
    new = sorted(offered - pinned())
    advice = "To promise these for good, run `python -m tests.manual.test_interfaces`:\n"
    assert not new, advice + "\n".join(new)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        lines = pinned() | offered_with(server.url)
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
