"""The unclaimed volumes of one storage class, as columns."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from berth.engine.plugins.volumes.topology import Integers, NodeAccess
from berth.engine.state.arrays import Mask
from berth.engine.state.cache import LruCache
from berth.engine.state.pod_matching import Label
from berth.engine.state.table import NodeTable
from berth.model.storage import PersistentVolume, PersistentVolumeClaim

NO_VOLUME = np.iinfo(np.int64).max
_CLAIM_SHAPES_MAX = 64


class Columns:
    """The volumes in order of preference. A volume's *slot* is its index in that order."""

    def __init__(self, table: NodeTable, volumes: list[PersistentVolume], access: NodeAccess):
        self._table = table
        self.volumes = sorted(volumes, key=PersistentVolume.preference)
        self.slot_of = {volume.name: slot for slot, volume in enumerate(self.volumes)}
        self.free: Mask = np.ones(len(volumes), np.bool_)
        self.access = access
        access.set_items(table, [volume.topology for volume in self.volumes])
        self.sizes = np.array([volume.size_bytes for volume in self.volumes], np.int64)
        self._suited: LruCache[Mask] = LruCache(_CLAIM_SHAPES_MAX)

    def best(self, claim: PersistentVolumeClaim, taken: list[Integers]) -> Integers:
        """Each node's best slot, or NO_VOLUME, leaving out its slots in `taken`."""
        access = self.access
        slots = np.flatnonzero(self.free & self._suits(claim) & (self.sizes >= claim.size_bytes))
        best = np.full(self._table.size, NO_VOLUME)
        # A node has taken at most len(taken) of a group, so its choice is among the next best.
        for turns_left in range(len(taken), -1, -1):
            groups = access.group_of[slots]
            leaders = np.full(access.group_count, NO_VOLUME)
            np.minimum.at(leaders, groups, slots)
            offered = leaders[access.link_groups]
            for earlier in taken:
                offered[offered == earlier[access.link_rows]] = NO_VOLUME
            np.minimum.at(best, access.link_rows, offered)
            if turns_left:
                slots = slots[leaders[groups] != slots]
        return best

    def _suits(self, claim: PersistentVolumeClaim) -> Mask:
        def by_modes() -> Mask:
            unselective = replace(claim, selector=())
            return np.array([volume.suits(unselective) for volume in self.volumes], np.bool_)

        modes = (claim.volume_mode, claim.attributes_class, claim.access_modes)
        suited = self._suited.get(modes, by_modes)
        for rule in claim.selector:
            having = np.zeros(len(self.volumes), np.bool_)
            is_listing = rule.operator in ("In", "NotIn")
            for label in [(rule.key, value) for value in rule.values] if is_listing else [rule.key]:
                if label in self._slots_with:
                    having[self._slots_with[label]] = True
            suited = suited & (having if rule.operator in ("In", "Exists") else ~having)
        return suited

    @cached_property
    def _slots_with(self) -> dict[Label | str, Integers]:
        """By label, or by key alone."""
        slots: defaultdict[Label | str, list[int]] = defaultdict(list)
        for slot, volume in enumerate(self.volumes):
            for key, value in volume.labels.items():
                slots[key].append(slot)
                slots[key, value].append(slot)
        return {label: np.array(each, np.int64) for label, each in slots.items()}


class VolumePool:
    """Taking or returning a volume flips one flag. Only a new volume rebuilds the columns."""

    def __init__(self) -> None:
        self.volumes: dict[str, PersistentVolume] = {}
        self._columns: Columns | None = None
        self.access = NodeAccess()

    def add(self, volume: PersistentVolume) -> None:
        self.volumes[volume.name] = volume
        columns = self._columns
        slot = columns.slot_of.get(volume.name) if columns else None
        if columns and slot is not None and columns.volumes[slot] == volume:
            columns.free[slot] = True
        else:
            self._columns = None

    def remove(self, volume: PersistentVolume) -> None:
        del self.volumes[volume.name]
        if self._columns:
            self._columns.free[self._columns.slot_of[volume.name]] = False

    def columns(self, table: NodeTable) -> Columns:
        if self._columns is None:
            self._columns = Columns(table, list(self.volumes.values()), self.access)
        self.access.refresh(table)
        return self._columns
