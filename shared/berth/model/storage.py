"""Claims, volumes, and what limits where they can be used."""

from collections.abc import Mapping

from berth.model.base import ClusterObject, NamespacedObject, Value
from berth.model.selectors import Selector, selects

BIND_TIMEOUT_SECONDS = 600
FILESYSTEM = "Filesystem"

Topology = tuple[Selector, ...]
"""The nodes whose labels meet any one of these selectors."""

EVERYWHERE: Topology = ((),)


def reaches(topology: Topology, node_labels: Mapping[str, str]) -> bool:
    return any(selects(selector, node_labels) for selector in topology)


class Attachable(Value, frozen=True):
    """A volume as a CSI driver's limit counts it."""

    driver: str
    handle: str


class ClaimUse(Value, frozen=True):
    """A pod's use of a claim in its namespace."""

    name: str
    ephemeral: bool = False


class Disk(Value, frozen=True):
    """A disk that a pod names itself, with no claim."""

    names: tuple[str, ...] = ()
    """Two disks with a name in common are the same. Empty if any pods may share it."""
    read_only: bool = False
    """Whether it can share a node with other read-only uses."""
    attachable: Attachable | None = None


class PersistentVolumeClaim(NamespacedObject, frozen=True):
    uid: str = ""
    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    volume_mode: str = FILESYSTEM
    attributes_class: str = ""
    selector: Selector = ()
    volume: str = ""
    bound: bool = False
    """`volume` alone is a wish. This says that the volume controller has granted it."""
    lost: bool = False
    terminating: bool = False
    selected_node: str | None = None
    controller_uid: str = ""


class ClaimRef(Value, frozen=True):
    key: str
    uid: str = ""
    """Empty in a volume that was set aside for a claim by name."""

    def names(self, claim: PersistentVolumeClaim) -> bool:
        return self.key == claim.key and self.uid in ("", claim.uid)


class PersistentVolume(ClusterObject, frozen=True):
    labels: dict[str, str] = {}
    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    volume_mode: str = FILESYSTEM
    attributes_class: str = ""
    topology: Topology = EVERYWHERE
    claim: ClaimRef | None = None
    available: bool = False
    terminating: bool = False
    attachable: Attachable | None = None
    in_tree: bool = False
    """Whether `attachable` was derived from a source that predates CSI."""


class StorageClass(ClusterObject, frozen=True):
    provisioner: str = ""
    waits_for_consumer: bool = False
    topology: Topology = EVERYWHERE
    attaching_driver: str = ""
    """The CSI driver whose limit its volumes count towards, if any."""


class CSINode(ClusterObject, frozen=True):
    limits: dict[str, int] = {}
    """How many volumes the node can attach, by driver."""


class CSIDriver(ClusterObject, frozen=True):
    reports_capacity: bool = False


class CSIStorageCapacity(NamespacedObject, frozen=True):
    storage_class: str = ""
    topology: Topology = ()
    largest_volume_bytes: int = 0


class VolumeAttachment(ClusterObject, frozen=True):
    node: str = ""
    driver: str = ""
    volume: str = ""


StorageObject = (
    PersistentVolumeClaim
    | PersistentVolume
    | StorageClass
    | CSINode
    | CSIDriver
    | CSIStorageCapacity
    | VolumeAttachment
)
