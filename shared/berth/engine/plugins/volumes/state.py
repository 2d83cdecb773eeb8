"""The storage objects and the choices that standing decisions reserve, indexed for the plugins."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Generic, TypeVar, cast, get_args

from berth.engine.plugins.volumes.attachments import Attachments, NodeFacts
from berth.engine.plugins.volumes.pool import VolumePool
from berth.engine.plugins.volumes.topology import Capacities
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster, ObjectIndex
from berth.model.base import ClusterObject
from berth.model.decision import Decision, VolumeChoice
from berth.model.pod import Pod
from berth.model.storage import (
    Attachable,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    StorageObject,
    VolumeAttachment,
)

_MOVES_TOPOLOGY = Change.NODE_ADDED | Change.NODE_REMOVED | Change.NODE_LABELS

Member = TypeVar("Member", bound=Hashable)


class _Sets(Generic[Member]):
    """Sets by name, of which the empty ones take no room."""

    def __init__(self) -> None:
        self._sets: dict[str, set[Member]] = {}

    def __getitem__(self, name: str) -> Collection[Member]:
        return self._sets.get(name, ())

    def count(self, name: str, member: Member, sign: int) -> None:
        members = self._sets.setdefault(name, set())
        if sign > 0:
            members.add(member)
        else:
            members.discard(member)
        if not members:
            del self._sets[name]


class Storage(ObjectIndex):
    kinds = frozenset(kind.__name__ for kind in get_args(StorageObject))

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        objects = cluster.ledger.objects
        self.claims = cast(dict[str, PersistentVolumeClaim], objects["PersistentVolumeClaim"])
        self.volumes = cast(dict[str, PersistentVolume], objects["PersistentVolume"])
        self.classes = cast(dict[str, StorageClass], objects["StorageClass"])
        self.drivers = cast(dict[str, CSIDriver], objects["CSIDriver"])
        self._csi_nodes = cast(dict[str, CSINode], objects["CSINode"])
        self.pools: defaultdict[str, VolumePool] = defaultdict(VolumePool)
        self.capacities: defaultdict[str, Capacities] = defaultdict(Capacities)
        """Both by storage class."""
        self._volumes_naming: _Sets[str] = _Sets()
        self._claims_naming: _Sets[str] = _Sets()
        self._attachments_of_volume: _Sets[VolumeAttachment] = _Sets()
        self._attachments_on_node: _Sets[VolumeAttachment] = _Sets()
        self._reserved_volumes: _Sets[str] = _Sets()
        """Pod UIDs by volume."""
        self._reserved_for_claim: _Sets[tuple[str, str, VolumeChoice]] = _Sets()
        """The pod's UID, its node and the choice, by claim."""

    def claim(self, pod: Pod, name: str) -> PersistentVolumeClaim | None:
        return self.claims.get(f"{pod.namespace}/{name}")

    def selected_node(self, claim: PersistentVolumeClaim) -> str | None:
        """Where its volume is being provisioned, or is about to be."""
        if claim.selected_node is not None:
            return claim.selected_node
        reserved = (
            node
            for _, node, choice in self._reserved_for_claim[claim.key]
            if choice.claim_uid == claim.uid and choice.volume is None
        )
        return min(reserved, default=None)

    def set_aside_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that names the claim, or that a decision has reserved for it."""
        volumes = [self.volumes[name] for name in self._volumes_naming[claim.key]]
        ours = [volume for volume in volumes if volume.claim and volume.claim.names(claim)]
        for _, _, choice in self._reserved_for_claim[claim.key]:
            volume = self.volumes.get(choice.volume or "")
            if volume and volume.claim is None and choice.claim_uid == claim.uid:
                ours.append(volume)
        fitting = (volume for volume in ours if volume.can_hold(claim))
        return min(fitting, key=PersistentVolume.preference, default=None)

    def attachable(self, claim_key: str) -> Attachable | None:
        """A claim that has no volume yet counts as one of its class's driver."""
        claim = self.claims.get(claim_key)
        if claim is None:
            return None
        if volume := self.volumes.get(claim.volume):
            return volume.attachable
        storage_class = self.classes.get(claim.storage_class)
        driver = storage_class.attaching_driver if storage_class else ""
        return Attachable(driver, f"the volume to come for {claim_key}") if driver else None

    def attachments(self) -> Attachments:
        attachments = self.table.index(Attachments)
        attachments.settle(self.attachable, self._node_facts)
        return attachments

    def note_node_change(self, row: int, change: Change) -> None:
        if change & _MOVES_TOPOLOGY:
            for pool in self.pools.values():
                pool.access.note_node_change(row)
            for capacities in self.capacities.values():
                capacities.access.note_node_change(row)

    def count_object(self, item: ClusterObject, sign: int) -> None:
        attachments = self.table.index(Attachments)
        match item:
            case PersistentVolumeClaim():
                self._claims_naming.count(item.volume, item.key, sign)
                attachments.unsettle_claim(item.key)
            case PersistentVolume():
                if item.claim:
                    self._volumes_naming.count(item.claim.key, item.name, sign)
                self._offer(item, sign)
                for key in self._claims_naming[item.name]:
                    attachments.unsettle_claim(key)
                for attachment in self._attachments_of_volume[item.name]:
                    attachments.unsettle_node(attachment.node)
            case StorageClass():
                for key, claim in self.claims.items():
                    if claim.storage_class == item.name:
                        attachments.unsettle_claim(key)
            case VolumeAttachment():
                self._attachments_of_volume.count(item.volume, item, sign)
                self._attachments_on_node.count(item.node, item, sign)
                attachments.unsettle_node(item.node)
            case CSINode():
                attachments.unsettle_node(item.name)
            case CSIStorageCapacity() if sign > 0:
                self.capacities[item.storage_class].add(item)
            case CSIStorageCapacity():
                self.capacities[item.storage_class].remove(item)

    def count_reservations(self, decision: Decision, sign: int) -> None:
        pod = decision.pod
        for choice in decision.volumes:
            entry = (pod.uid, decision.node or "", choice)
            self._reserved_for_claim.count(f"{pod.namespace}/{choice.claim}", entry, sign)
            if choice.volume is not None:
                self._reserved_volumes.count(choice.volume, pod.uid, sign)
                if volume := self.volumes.get(choice.volume):
                    self._offer(volume, -sign)

    def _offer(self, volume: PersistentVolume, sign: int) -> None:
        """Take the volume out of its pool, or put it in if it is free."""
        if not volume.unclaimed:
            return
        pool = self.pools[volume.storage_class]
        if sign > 0 and not self._reserved_volumes[volume.name]:
            pool.add(volume)
        elif volume.name in pool.volumes:
            pool.remove(volume)

    def _node_facts(self, name: str) -> NodeFacts:
        attached = []
        for attachment in self._attachments_on_node[name]:
            volume = self.volumes.get(attachment.volume)
            if volume and volume.attachable and not volume.in_tree:
                attached.append(Attachable(attachment.driver, volume.attachable.handle))
        return self._csi_nodes.get(name, CSINode(name)), attached
