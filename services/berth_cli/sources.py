"""Where a command puts its question: to the api, to files, or to the cluster itself.

A command collects `source_option` and `server_option` in `**source`, and passes them on to `ask`.
So a new source needs a flag and a case here, and no change to the commands.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
import msgspec
from click.core import ParameterSource
from msgspec.structs import asdict, replace

from berth.errors import InputError
from berth.model.config import Config
from berth.questions.requests import Answer, FileObject, Question
from berth_cli.options import (
    Command,
    config_option,
    config_override,
    flags,
    option,
    output_option,
    read_config_with_notes,
    server_option,
)
from berth_cli.options.queries import at_option
from berth_cli.output.text import tell
from berth_cli.remote import Remote

if TYPE_CHECKING:
    from berth.files.documents import Document

source_option = flags(
    option(
        "--from",
        "from_path",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Read an export, or Kubernetes objects in a file, a folder or -, and no server.",
    ),
    option("--direct", is_flag=True, help="Read the cluster itself, as kubectl does."),
    option(
        "--kubeconfig",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="For --direct.  [default: $KUBECONFIG, or ~/.kube/config]",
    ),
    option("--context", metavar="NAME", help="For --direct.  [default: the current context]"),
)

_PRIVATE = ("Secret", "ConfigMap")
_SOURCE_BY_FLAG = {
    "from_path": "--from",
    "server": "--server",
    "direct": "--direct",
    "kubeconfig": "--direct",
    "context": "--direct",
}


def ask(question: Question[Answer], *, all_namespaces: bool = False, **source: Any) -> Answer:
    """With `all_namespaces`, kubectl's current namespace does not narrow the question."""
    chosen = _chosen_source(source)
    if chosen == "--direct":
        return _ask_cluster(question, source, all_namespaces=all_namespaces)
    if chosen == "--from":
        return _ask_files(question, source["from_path"])
    api = Remote(source["server"])
    send = api.stream if question.streams else api.ask
    return cast(Answer, send(question.route, question.answer_type, **asdict(question)))


def _chosen_source(source: dict[str, Any]) -> str:
    """A flag on the command line wins over a variable, and over `kubectl berth`'s default."""
    origin = click.get_current_context().get_parameter_source
    typed = {
        chosen: chosen if name == "from_path" else f"--{name}"
        for name, chosen in _SOURCE_BY_FLAG.items()
        if origin(name) is ParameterSource.COMMANDLINE
    }
    if len(typed) > 1:
        raise InputError(f"{' and '.join(typed.values())} name different sources; give one")
    default = "--from" if source["from_path"] else "--direct" if source["direct"] else "--server"
    return next(iter(typed), default)


def _ask_cluster(
    question: Question[Answer], source: dict[str, Any], *, all_namespaces: bool
) -> Answer:
    from berth.kube.client import KubeClient
    from berth_cli.direct import read_cluster

    if getattr(question, "at", None):
        raise InputError("--at needs Berth's history, and --direct sees only the present")
    client = KubeClient(source["kubeconfig"], source["context"], for_command=True)
    current = client.namespace()
    if not all_namespaces:
        question = question.in_namespace(current)
    namespace = question.about_namespace() or current
    cluster = read_cluster(client, question.reads, namespace, _default_config())
    if question.reads is None:
        tell(f"incomplete: {reason}" for reason in cluster.state_at(None).ledger.unread.values())
    return question.answer(cluster)


def _ask_files(question: Question[Answer], path: Path) -> Answer:
    from berth.history.export_format import is_export

    if is_export(path):
        from berth.history.export_file import ExportFile

        return question.answer(ExportFile(path))
    from berth_cli.offline.dump import read_dump

    if str(path) == "-" and "-" in click.get_current_context().params.get("files", ()):
        raise InputError("standard input cannot be both a FILE and --from")
    dump = read_dump(str(path), _default_config())
    found = question.answer(dump.source)
    caveat = dump.caveat(question.reads)
    if isinstance(found, Iterator):
        return cast(Answer, (_with_caveat(item, caveat) for item in found))
    return cast(Answer, _with_caveat(found, caveat))


def _with_caveat(found: Any, caveat: str) -> Any:
    """A Yes that rests on an assumption says so in its first line, or as JSON, in its notes."""
    if not (caveat and any(getattr(found, yes, False) for yes in ("fits", "drains", "remove"))):
        return found
    if click.get_current_context().params.get("output") == "json":
        return replace(found, notes=(*found.notes, caveat))
    return replace(found, answer=f"{found.answer} {caveat[0].upper()}{caveat[1:]}.")


def _default_config() -> Config:
    """Nothing here places pods, so every pod is judged as another scheduler's is."""
    return replace(read_config_with_notes(None), observe_only=True)


def to_send(paths: Iterable[str]) -> list[FileObject]:
    """The objects in some files, for a question."""
    from berth.files.sources import read_documents

    return [_file_object(document) for document in read_documents(paths)]


def _file_object(document: "Document") -> FileObject:
    """Of a Secret or a ConfigMap only the kind is sent, for the note that it was skipped."""
    content = {"kind": document.kind} if document.kind in _PRIVATE else document.content
    try:
        msgspec.json.encode(content)
    except UnicodeEncodeError:
        raise InputError(f"{document.where}: it holds text that is not valid Unicode") from None
    return FileObject(content, document.where.encode(errors="replace").decode())


def what_if_options(command: Command) -> Command:
    """The flags that `fit`, `drain`, `capacity` and `plan` share."""
    config = config_option(
        "Judge by this configuration, in place of the one that Berth ran with.",
        callback=lambda _context, _flag, path: config_override(path),
    )
    return flags(at_option, config, source_option, output_option, server_option)(command)
