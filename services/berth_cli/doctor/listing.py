"""One listing of a kind, read as Berth's services would read it."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from berth.errors import InputError
from berth.kube.client import KubeClient
from berth.kube.watch import PAGE_SIZE
from berth.mirror.salvage import read_remains
from berth.model.kinds import AnyObject
from berth.objects.kinds import KINDS


class _Metadata(Struct):
    next_page: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    items: list[Raw] | None = None


class Listed(NamedTuple):
    objects: dict[str, AnyObject]
    faults: dict[str, str]
    """Both by name, or namespace/name."""


async def items(
    kube: KubeClient, path: str, query: Mapping[str, str] | None = None
) -> AsyncIterator[Raw]:
    params = {"limit": str(PAGE_SIZE), **(query or {})}
    while True:
        page = msgspec.json.decode(await kube.get(path, params), type=_Page)
        for item in page.items or ():
            yield item
        if not page.metadata.next_page:
            return
        params["continue"] = page.metadata.next_page


async def read_all(kube: KubeClient, kind_name: str, path: str | None = None) -> Listed:
    kind, listed = KINDS[kind_name], Listed({}, {})
    async for item in items(kube, path or kind.path):
        name = read_remains(kind, item).name
        try:
            listed.objects[name] = kind.read_json(item)
        except InputError as error:
            listed.faults[name] = str(error)
    return listed
