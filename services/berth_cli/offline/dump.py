"""`--from` with Kubernetes objects: a dump of a cluster as a source."""

from datetime import UTC, datetime
from typing import NamedTuple

from berth.files.sources import read_documents
from berth.kinds.registry import KINDS
from berth.manifests import read_manifests
from berth.manifests.inventory import is_read
from berth.model.config import Config
from berth.model.kinds import AnyObject
from berth.model.pod import Pod
from berth.model.storage import PersistentVolumeClaim
from berth.model.topology import NodeResourceTopology
from berth.model.usage import NodeMetric
from berth.questions.source import ObjectList
from berth.words import listed
from berth_cli.output.progress import with_progress
from berth_cli.output.text import tell

# `kubectl get` prints nothing for a kind that has no objects, so its output cannot show that the
# kind was asked for. No other object names one of these, and many clusters have none.
_POLICIES = {"drain": ("PodDisruptionBudget",), "fit": ("ResourceQuota", "LimitRange")}
_OFTEN_NONE = (
    *("CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"),
    *("NodeResourceTopology", "NodeMetric", "KubeVirt", "DeviceTaintRule", "ResourceClaimTemplate"),
    *("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "HorizontalPodAutoscaler"),
    *("KueueWorkload", "LocalQueue", "ClusterQueue", "ResourceFlavor"),
)


class Dump(NamedTuple):
    source: ObjectList
    assumed_none: frozenset[str]

    def caveat(self, question: str | None) -> str:
        kinds = [kind for kind in _POLICIES.get(question or "", ()) if kind in self.assumed_none]
        return f"the dump has no {' or '.join(kinds)}, so none is assumed" if kinds else ""


def read_dump(path: str, config: Config) -> Dump:
    lists: set[str] = set()
    documents = with_progress(read_documents([path], is_read, lists), "objects read")
    manifests = read_manifests(documents, as_found=True)
    objects = manifests.objects
    tell(manifests.notes)
    absent = KINDS.keys() - lists - {item.kind for item in objects}
    none = set(_OFTEN_NONE)
    if not any(isinstance(item, PersistentVolumeClaim) and item.volume for item in objects):
        none.add("PersistentVolume")
    pods = (item for item in objects if isinstance(item, Pod))
    if not any(pod.resource_claims or pod.extended_resource_claim for pod in pods):
        none.add("ResourceClaim")
    # A dump that is made of typed lists, as `kubectl cluster-info dump` is, shows what it covers.
    if not {"Node", "Pod"} <= lists:
        none.update(*_POLICIES.values())
    if {"Event", "Pod"} <= lists:
        _warn_of_few_namespaces(objects)
    unread = {kind: f"the dump has no {kind}" for kind in absent - none}
    return Dump(ObjectList(objects, config, _time_of(objects), unread), frozenset(absent & none))


def _warn_of_few_namespaces(objects: list[AnyObject]) -> None:
    namespaces = sorted({item.namespace for item in objects if isinstance(item, Pod)})
    if "kube-system" in namespaces and len(namespaces) <= 2:
        advice = (
            "without -A, `kubectl cluster-info dump` leaves out the others, which take room too"
        )
        tell([f"the dump has pods only in {listed(namespaces)}; {advice}"])


def _time_of(objects: list[AnyObject]) -> datetime:
    """The newest report's, so that reports have not expired merely because the dump is old."""
    reports = (item for item in objects if isinstance(item, NodeMetric | NodeResourceTopology))
    return max((report.time for report in reports if report.time), default=datetime.now(UTC))
