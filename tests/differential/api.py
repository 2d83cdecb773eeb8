"""Writes manifests to the API server, and records what it then holds."""

import json
from concurrent.futures import ThreadPoolExecutor

from berth.kinds.registry import KINDS, kinds_on
from berth.model.gang import GROUP_KINDS
from tests.differential.transcript import Deleted, Written

_NOT_SERVED = {"DeviceTaintRule", *GROUP_KINDS}
_WATCHED = [k.name for k in kinds_on("cluster") if k.decisive and k.name not in _NOT_SERVED]
FLAGS = (
    # A list then always shows every earlier write, so a kube-scheduler that starts is up to date.
    "--watch-cache=false",
    # So that pods can state priority and overhead outright, and claims go when they are deleted.
    "--disable-admission-plugins=Priority,RuntimeClass,StorageObjectInUseProtection",
)
_WORKERS = 4


class Api:
    def __init__(self, client, rng):
        self._client = client
        self._rng = rng
        self._pool = ThreadPoolExecutor(_WORKERS)
        self._recorded = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def each(self, action, items):
        return list(self._pool.map(action, items))

    def list(self, kind, **query):
        items = self._client.list(KINDS[kind].path, **query)
        return [{"kind": kind, **item} for item in items]

    def create(self, manifest):
        """With its status too, which for most kinds takes a second request."""
        body = {"apiVersion": KINDS[manifest["kind"]].api_version, **_without_nulls(manifest)}
        created = self._client.create(_collection(manifest), body)
        if body.get("status") and manifest["kind"] != "Node":
            return self.patch(created, {"status": body["status"]}, "/status")
        return created

    def patch(self, item, patch, part=""):
        return self._client.patch(_path(item) + part, patch)

    def start_deleting(self, item):
        """With no kubelet, a placed pod then stays terminating."""
        self._client.delete(_path(item), grace_s=3600)

    def delete(self, item):
        if self._client.delete(_path(item))["metadata"].get("finalizers"):
            self.patch(item, {"metadata": {"finalizers": None}})

    def changes(self, kinds=_WATCHED):
        """Since the last call. They are shuffled, as watches of different kinds share no order."""
        held = {
            _path(item): (item["kind"], json.dumps(item).encode(), item["metadata"]["uid"])
            for items in self.each(self.list, kinds)
            for item in items
        }
        before = {path: entry for path, entry in self._recorded.items() if entry[0] in kinds}
        self._recorded = {p: e for p, e in self._recorded.items() if p not in before} | held
        deleted = [
            Deleted(kind, text)
            for path, (kind, text, uid) in before.items()
            if path not in held or held[path][2] != uid
        ]
        written = [Written(*entry[:2]) for path, entry in held.items() if before.get(path) != entry]
        self._rng.shuffle(deleted)
        self._rng.shuffle(written)
        return deleted + written


def name_of(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def nomination_of(pod):
    return pod.get("status", {}).get("nominatedNodeName")


def _collection(item):
    root, _, resource = KINDS[item["kind"]].path.rpartition("/")
    namespace = item["metadata"].get("namespace")
    return f"{root}/namespaces/{namespace}/{resource}" if namespace else f"{root}/{resource}"


def _path(item):
    return f"{_collection(item)}/{item['metadata']['name']}"


def _without_nulls(value):
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
