"""Kubernetes manifests in a line, and an engine that holds them."""

from datetime import UTC, datetime
from functools import cache
from itertools import count

from berth.config import load_config
from berth.engine.engine import Engine
from berth.events.types import LOG_START, Changed, Configured, Listing, Synced
from berth.kinds.registry import KINDS

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"

_ids = count()
_RENAMED = {(kind.group, kind.api_kind): kind for kind in KINDS.values() if kind.api_kind}


def node(name, cpu="4", memory="8Gi", *, labels=None, extra=None, images=None, **spec):
    allocatable = {"cpu": cpu, "memory": memory, "pods": "110", **(extra or {})}
    held = [{"names": [image], "sizeBytes": size} for image, size in (images or {}).items()]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": allocatable, "allocatable": allocatable, "images": held},
    }


def container(name="main", requests=None, **fields):
    requests = requests or {}
    limits = {key: amount for key, amount in requests.items() if key not in ("cpu", "memory")}
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod(name, cpu=None, memory=None, *, labels=None, extra=None, namespace="default", **spec):
    wanted = {"cpu": cpu, "memory": memory, **(extra or {})}
    requests = {key: amount for key, amount in wanted.items() if amount is not None}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"schedulerName": "berth", "containers": [container(requests=requests)], **spec},
    }


def pod_term(app, key=HOSTNAME, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def required(kind, *terms):
    """A pod's `affinity`, with required terms under podAffinity or podAntiAffinity."""
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def spread(app, key=ZONE, when="DoNotSchedule", **fields):
    return {"maxSkew": 1, "whenUnsatisfiable": when, **pod_term(app, key), **fields}


def read(manifest):
    """The model's object. Its UID is its name, unless the manifest gives one."""
    metadata = {"uid": manifest["metadata"]["name"], **manifest["metadata"]}
    group = manifest.get("apiVersion", "").rpartition("/")[0]
    kind = _RENAMED.get((group, manifest["kind"])) or KINDS[manifest["kind"]]
    return kind.read_manifest({**manifest, "metadata": metadata})


@cache
def _default_config():
    """Loading one searches every installed package for plugins."""
    return load_config(None)


def engine_with(*manifests, config=None):
    engine = Engine()
    engine.apply(Configured(LOG_START, config or _default_config()))
    engine.apply(Listing(("Pod",)))
    for manifest in manifests:
        engine.apply(Changed(read(manifest)))
    engine.apply(Synced("Pod"))
    return engine


def decide(engine, manifest, **options):
    return engine.decide(read(manifest), f"d{next(_ids)}", NOW, top=None, **options).decision


def place(engine, manifest):
    """Add the pod, decide, and fold the decision."""
    engine.apply(Changed(read(manifest)))
    decision = decide(engine, manifest)
    engine.apply(engine.event(decision, LOG_START))
    return decision
