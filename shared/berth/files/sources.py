"""Command-line paths to documents: files, folders, and `-` for standard input."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from berth.errors import InputError
from berth.files.documents import Document, parse_documents
from berth.files.text import read_stream, read_text

_STDIN = "standard input"
_SUFFIXES = (".yaml", ".yml", ".json")


def read_documents(paths: Iterable[str]) -> Iterator[Document]:
    """Only a folder may yield documents without a kind: it often holds other YAML as well."""
    for path in dict.fromkeys(paths):
        if path == "-":
            yield from _objects(read_stream(sys.stdin.buffer, _STDIN), _STDIN)
        elif os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises where this says no)
            for file in _files_under(Path(path)):
                yield from parse_documents(read_text(file), str(file))
        else:
            yield from _objects(read_text(Path(path)), path)


def _objects(text: str, source: str) -> Iterator[Document]:
    empty = True
    for document in parse_documents(text, source):
        if document.kind is None:
            raise InputError(f"{document.where}: not a Kubernetes object: it has no `kind`")
        empty = False
        yield document
    # `kubectl get` answers with an empty List when there is nothing to show.
    if empty and "items" not in text:
        raise InputError(f"{source}: empty: it holds no Kubernetes objects")


def _files_under(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    if not files:
        raise InputError(f"{folder}: the folder holds no {', '.join(_SUFFIXES)} files")
    return files
