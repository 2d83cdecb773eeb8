"""The objects in the files: each one once, with a name, a namespace and a UID."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import count

from berth.errors import InputError
from berth.files.documents import Document, as_boolean
from berth.kinds.meta import WireObject
from berth.kinds.registry import KINDS
from berth.manifests.custom_workloads import custom_kind, may_make_pods
from berth.manifests.manifest import (
    Identity,
    Json,
    Manifest,
    Notes,
    dig,
    read_as,
    stable_suffix,
    stable_uid,
    title_of,
    with_value,
)

_GROUPS = {
    **{kind.name: kind.group for kind in KINDS.values() if not kind.api_kind},
    "Deployment": "apps",
    "Job": "batch",
    "CronJob": "batch",
    "VirtualMachine": "kubevirt.io",
    "NodeMetrics": "metrics.k8s.io",
    "PodMetrics": "metrics.k8s.io",
}
_BY_API_KIND = {(k.group, k.api_kind): k.name for k in KINDS.values() if k.api_kind}
_NAME = re.compile(r"[A-Za-z0-9._-]*")
_FORMER_GROUP = "extensions"
_NO_MISSPELLINGS = ("VirtualMachineInstancePreset",)
_CLUSTER_SCOPED = {
    *(kind.name for kind in KINDS.values() if not kind.namespaced),
    "NodeMetrics",
}
_FLAGS = (
    ("globalDefault",),
    ("spec", "unschedulable"),
    ("spec", "suspend"),
    ("spec", "hostNetwork"),
    ("spec", "template", "spec", "hostNetwork"),
    ("spec", "jobTemplate", "spec", "template", "spec", "hostNetwork"),
)


class Inventory:
    def __init__(
        self, documents: Iterable[Document], notes: Notes, namespace: str = "default"
    ) -> None:
        """`namespace` is for the objects that name none."""
        self.manifests: dict[Identity, Manifest] = {}
        """In file order."""
        self.unjudged: list[str] = []
        """What may make pods that are not among the result, each with the reason."""
        self._notes, self._namespace = notes, namespace
        self._uid_holders: dict[str, Identity] = {}
        self._serials: defaultdict[Identity, count[int]] = defaultdict(count)
        self._generated: set[Identity] = set()
        skipped: Counter[str] = Counter()
        for document in documents:
            if kind := custom_kind(document) or _renamed_kind(document):
                self._add(self._identified(document, kind))
            elif label := _unread_kind(document):
                skipped[label] += 1
                if document.kind and may_make_pods(document):
                    name = dig(document.content, "metadata", "name") or f"at {document.where}"
                    self.unjudged.append(f"{label} {name} is of a kind that Berth does not read")
                if _is_kindless_object(document):
                    notes.add("skipped objects that have no `kind`", document.where)
                    if may_make_pods(document):
                        self.unjudged.append(f"the object at {document.where} has no `kind`")
            else:
                self._add(self._identified(document, document.content["kind"]))
        if skipped:
            counts = ", ".join(f"{skipped[label]} {label}" for label in sorted(skipped))
            notes.add("skipped kinds that Berth does not read", counts)

    def of_kind(self, kind: str) -> list[Manifest]:
        return [manifest for manifest in self.manifests.values() if manifest.kind == kind]

    def generate_name(self, kind: str, namespace: str, prefix: str) -> str:
        """A name that nothing else has, and the same one on every run."""
        while True:
            serial = next(self._serials[kind, namespace, prefix])
            name = prefix + stable_suffix(f"{prefix}{serial}")
            identity = (kind, namespace, name)
            if identity not in self.manifests and identity not in self._generated:
                self._generated.add(identity)
                return name

    def _add(self, manifest: Manifest) -> None:
        earlier = self.manifests.get(manifest.identity)
        if earlier is not None and earlier.content != manifest.content:
            self._notes.add("given more than once, so the last one counts", manifest.title)
        self.manifests[manifest.identity] = manifest

    def _identified(self, document: Document, kind: str) -> Manifest:
        content = _with_booleans(document.content)
        try:
            metadata = read_as(content, WireObject).metadata
        except InputError as error:
            raise InputError(f"{document.where}: {kind}: {error}") from error
        metadata.namespace = (
            "" if kind in _CLUSTER_SCOPED else metadata.namespace or self._namespace
        )
        prefix = str(dig(content, "metadata", "generateName") or "")
        names = {"name": metadata.name, "namespace": metadata.namespace, "generateName": prefix}
        for field, name in names.items():
            if not _NAME.fullmatch(name):
                problem = f"{name!r} may hold only letters, digits, '-' and '.'"
                raise InputError(f"{document.where}: {kind}: metadata.{field}: {problem}")
        if not metadata.name:
            if not prefix:
                raise InputError(f"{document.where}: {kind}: metadata.name is missing")
            metadata.name = self.generate_name(kind, metadata.namespace, prefix)
        identity = (kind, metadata.namespace, metadata.name)
        # A renamed copy of an object from a cluster still has the original's UID.
        if not metadata.uid or self._uid_holders.setdefault(metadata.uid, identity) != identity:
            metadata.uid = stable_uid(identity)
        settled = {"name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid}
        content = content | {"metadata": content["metadata"] | settled}
        return Manifest(kind, content, metadata, f"{document.where}: {title_of(identity)}")


def is_read(document: Document) -> bool:
    return bool(_renamed_kind(document)) or _unread_kind(document) is None


def _renamed_kind(document: Document) -> str | None:
    """Berth's name for a kind that only its API group tells from others, such as PodGroup."""
    if document.kind is None:
        return None
    group = str(document.content.get("apiVersion") or "").rpartition("/")[0]
    return _BY_API_KIND.get((group, document.kind))


def _is_kindless_object(document: Document) -> bool:
    content = document.content
    return (
        not document.kind and isinstance(content, dict) and bool(dig(content, "metadata", "name"))
    )


def _unread_kind(document: Document) -> str | None:
    """What to call the document if it is skipped. Custom resources reuse names such as Job."""
    if document.kind is None:
        return "without a kind"
    kind = document.kind if document.kind in _GROUPS else _kind_meant(document.kind)
    if kind is None or document.kind in _NO_MISSPELLINGS:
        return document.kind
    group = str(document.content.get("apiVersion") or "").rpartition("/")[0]
    if group not in ("", _FORMER_GROUP, _GROUPS[kind]):
        return f"{document.kind}.{group}"
    if kind != document.kind:
        raise InputError(f"{document.where}: unknown kind {document.kind!r} (nearest: {kind})")
    only = KINDS[kind].only if kind in KINDS else None
    place = tuple(dig(document.content, "metadata", field) for field in ("namespace", "name"))
    return kind if only and place != only else None


def _kind_meant(misspelled: str) -> str | None:
    """Skipping a `node` or a `Deploymnet` would give a wrong answer that looks right."""
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKD", misspelled).lower())
    by_lower = {kind.lower(): kind for kind in _GROUPS}
    return next((by_lower[match] for match in get_close_matches(letters, by_lower, 1, 0.88)), None)


def _with_booleans(content: Json) -> Json:
    for path in _FLAGS:
        if (value := dig(content, *path)) is not None:
            content = with_value(content, path, as_boolean(value))
    return content
