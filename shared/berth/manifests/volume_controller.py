"""Binds the new claims that a cluster would bind before any pod is scheduled."""

from msgspec.structs import replace

from berth.manifests.notes import Notes
from berth.model.kinds import AnyObject
from berth.model.storage import (
    Attachable,
    ClaimRef,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

_PROVISIONED = "assumed provisioned, and usable from any node that the storage class allows"


def with_claims_bound(
    objects: list[AnyObject], new_claims: set[str], notes: Notes
) -> list[AnyObject]:
    volumes = {item.name: item for item in objects if isinstance(item, PersistentVolume)}
    classes = {item.name: item for item in objects if isinstance(item, StorageClass)}
    claims = {item.key: item for item in objects if isinstance(item, PersistentVolumeClaim)}
    # Those that name their volume go first, so that no other claim takes it.
    for claim in sorted(claims.values(), key=lambda claim: not claim.volume):
        if claim.key not in new_claims:
            continue
        volume = _volume_for(claim, classes.get(claim.storage_class), volumes)
        if volume is None:
            continue
        if volume.name not in volumes:
            notes.add(_PROVISIONED, f"PersistentVolumeClaim {claim.key}")
        volumes[volume.name] = replace(
            volume, claim=ClaimRef(claim.key, claim.uid), available=False
        )
        claims[claim.key] = replace(claim, volume=volume.name, bound=True)
    settled: list[AnyObject] = []
    for item in objects:
        match item:
            case PersistentVolume():
                settled.append(volumes.pop(item.name))
            case PersistentVolumeClaim():
                settled.append(claims[item.key])
            case _:
                settled.append(item)
    return [*settled, *volumes.values()]


def _volume_for(
    claim: PersistentVolumeClaim,
    storage_class: StorageClass | None,
    volumes: dict[str, PersistentVolume],
) -> PersistentVolume | None:
    if claim.volume:
        return volumes.get(claim.volume) if claim.bound else None
    if storage_class and storage_class.waits_for_consumer:
        return None
    fitting = [volume for volume in volumes.values() if volume.can_hold(claim)]
    set_aside = [volume for volume in fitting if volume.claim and volume.claim.names(claim)]
    if found := set_aside or [v for v in fitting if v.unclaimed and v.suits(claim)]:
        return min(found, key=PersistentVolume.preference)
    if storage_class is None or not storage_class.provisions:
        return None
    name, driver = f"pvc-{claim.uid}", storage_class.attaching_driver
    return PersistentVolume(
        name,
        storage_class=storage_class.name,
        size_bytes=claim.size_bytes,
        access_modes=claim.access_modes,
        volume_mode=claim.volume_mode,
        topology=storage_class.topology,
        attachable=Attachable(driver, name) if driver else None,
    )
