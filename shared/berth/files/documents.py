"""Text to Kubernetes objects, with lists of them unpacked."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from berth.errors import InputError
from berth.files.json_documents import json_documents
from berth.files.yaml_documents import yaml_documents


class Document(NamedTuple):
    where: str
    """The file and line, for messages."""
    content: Any

    @property
    def kind(self) -> str | None:
        kind = self.content.get("kind") if isinstance(self.content, dict) else None
        return kind if isinstance(kind, str) else None


def parse_documents(text: str, source: str) -> Iterator[Document]:
    for line, content in _parse(text, source):
        yield from _unpacked(Document(f"{source}:{line}", content))


def _parse(text: str, source: str) -> Iterator[tuple[int, Any]]:
    start = text.lstrip()
    if start.startswith(("//", "/*")):
        raise InputError(f"{source}: starts with a {start[:2]} comment, which JSON and YAML lack")
    if not start.startswith(("{", "[")):
        return yaml_documents(text, source)
    try:
        return iter(list(json_documents(text, source)))
    except InputError as json_error:
        # YAML's flow style starts the same way.
        try:
            return iter(list(yaml_documents(text, source)))
        except InputError:
            if source.endswith((".yaml", ".yml")):
                raise
            raise json_error from None


def _unpacked(document: Document) -> Iterator[Document]:
    content, kind = document.content, document.kind or ""
    implied = {}
    if kind == "List" or (kind.endswith("List") and "items" in content):
        if kind != "List":
            # The API server leaves these out of the items of a PodList.
            implied = {"kind": kind.removesuffix("List"), "apiVersion": content.get("apiVersion")}
        content = content.get("items", [])
        if not isinstance(content, list):
            raise InputError(f"{document.where}: items must be a list")
    if not isinstance(content, list):
        yield document
        return
    for index, item in enumerate(content):
        whole = implied | item if implied and isinstance(item, dict) else item
        yield from _unpacked(Document(f"{document.where}, item {index + 1}", whole))
