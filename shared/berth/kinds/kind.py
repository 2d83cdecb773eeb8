"""What a kind's module declares, and the helpers that its writer uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from berth.errors import InputError
from berth.kinds.meta import WireObject, describe
from berth.model.base import NamespacedObject
from berth.model.kinds import AnyObject
from berth.model.pod import Pod
from berth.model.quantity import CPU, EPHEMERAL_STORAGE, HUGEPAGES_PREFIX, MEMORY

Json = dict[str, Any]

WATCH_VERBS = ("list", "watch")
"""The RBAC verbs that a service needs on the `resource` of each kind that it watches."""

Model = TypeVar("Model", bound=AnyObject)
WireForm = TypeVar("WireForm", bound=WireObject)

_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti")


class Inquiry(NamedTuple):
    """What is being asked, for `Kind.matters`."""

    question: str
    """"why" (which `pending` asks too), "fit", "drain" or "vm"."""
    pods: Sequence[Pod]
    """The pods that the answer finds a node for."""
    objects: Mapping[str, Mapping[str, AnyObject]]
    """What could be read, by kind and key."""


def always(_: Inquiry) -> bool:
    return True


def never(_: Inquiry) -> bool:
    return False


def for_pods(test: Callable[[Pod], object]) -> Callable[[Inquiry], bool]:
    return lambda asked: any(map(test, asked.pods))


@dataclass(frozen=True)
class Kind(Generic[Model, WireForm]):
    """How Berth watches, reads and writes one Kubernetes kind."""

    model: type[Model]
    """The stored struct. Its class name is the kind's name."""
    api_version: str
    resource: str
    wire: type[WireForm]
    read: Callable[[WireForm], Model]
    write: Callable[[Model, datetime], Json]
    """The inverse of `read`, for `berth snapshot`. `as_manifest` adds the kind and the name."""
    _: KW_ONLY
    api_kind: str = ""
    """Its `kind` in Kubernetes, if the model has another name because API groups share that one."""
    subject: str = "cluster"
    """The log's subject for this kind, which decides the service that watches it."""
    optional: bool = False
    """A custom resource, which a cluster may lack or gain later."""
    older_versions: tuple[str, ...] = ()
    """Other values of `apiVersion` that `wire` can read."""
    decisive: bool = True
    """Whether decisions depend on it, so that the core must wait while it is being listed."""
    only: tuple[str, str] | None = None
    """The namespace and name of the one object to watch, if not all of them."""
    read_malformed: Callable[[bytes | msgspec.Raw, str], Model | None] | None = None
    """Given JSON that does not match `wire`, and the error, reads what is still usable."""
    questions: tuple[str, ...] = ("why", "fit", "drain", "vm")
    """The questions that read the kind. `--direct` does not list it for the others."""
    matters: Callable[[Inquiry], bool] = never
    """Whether the answer to one of `questions` rests on the kind. If it does and the kind is
    unread, the answer is "cannot tell". A kind that only changes scores never matters."""

    @cached_property
    def name(self) -> str:
        return self.model.__name__

    @cached_property
    def namespaced(self) -> bool:
        return issubclass(self.model, NamespacedObject)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified_resource(self) -> str:
        """As kubectl and RBAC's messages write it."""
        return f"{self.resource}.{self.group}" if self.group else self.resource

    @property
    def paths(self) -> list[str]:
        """The collection's path in each API version, newest first."""
        scope = f"/namespaces/{self.only[0]}" if self.only else ""
        return [
            f"{'/apis' if '/' in version else '/api'}/{version}{scope}/{self.resource}"
            for version in (self.api_version, *self.older_versions)
        ]

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def field_selector(self) -> str:
        return f"metadata.name={self.only[1]}" if self.only else ""

    @property
    def listed_at_start(self) -> bool:
        """An optional kind makes the core wait only once the cluster is known to serve it."""
        return self.decisive and not self.optional

    def read_json(self, raw: bytes | msgspec.Raw) -> Model:
        """Read an object as the API server sends it. An InputError names the field."""
        try:
            return self.read(msgspec.json.decode(raw, type=self.wire))
        except msgspec.DecodeError as error:
            if self.read_malformed and (usable := self.read_malformed(raw, describe(error))):
                return usable
            raise InputError(describe(error)) from error

    def read_manifest(self, manifest: Mapping[str, Any]) -> Model:
        """Read a parsed file, in which numbers and booleans may be strings."""
        try:
            return self.read(msgspec.convert(manifest, self.wire, strict=False))
        except msgspec.ValidationError as error:
            raise InputError(describe(error)) from error


def omit_empty(**fields: Any) -> Json:
    """Leaves out the fields that are empty, false or 0, like Go's `omitempty`."""
    return {name: value for name, value in fields.items() if value}


def omit_none(**fields: Any) -> Json:
    """Leaves out only the fields that are None, for fields where an empty value has a meaning."""
    return {name: value for name, value in fields.items() if value is not None}


def timestamp(time: datetime | None) -> str | None:
    return time.isoformat().replace("+00:00", "Z") if time else None


def byte_quantity(amount_bytes: int) -> str:
    power = 0
    while amount_bytes and amount_bytes % 1024 == 0 and power + 1 < len(_BINARY_SUFFIXES):
        amount_bytes, power = amount_bytes // 1024, power + 1
    return f"{amount_bytes}{_BINARY_SUFFIXES[power]}"


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: _quantity(name, amount) for name, amount in amounts.items()}


def _quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    is_size = resource in (MEMORY, EPHEMERAL_STORAGE) or resource.startswith(HUGEPAGES_PREFIX)
    return byte_quantity(amount) if is_size else str(amount)
