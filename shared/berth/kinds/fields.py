"""What every field of the pod, node, volume and device kinds means to Berth.

A field is read if the kind's wire struct declares it. Any other must be in one of the two tables
below, or a test fails. A key is a pattern for the path of an object, its value names that object's
fields, and a field's class covers everything inside it.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from msgspec import inspect

from berth.kinds.kind import Kind

FieldClass = Literal["read", "irrelevant", "unsupported"]
Fields = dict[str, Any]
"""Each known field, with its own fields if they are checked too."""

ANY_KEY = "*"
"""In a path, and in `Fields`: the keys of a map, which are the user's own."""

CLASSED_KINDS = (
    *("Pod", "Node", "PersistentVolume", "PersistentVolumeClaim", "StorageClass"),
    *("CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"),
    *("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "DeviceTaintRule"),
)

UNSUPPORTED = {
    "Pod.spec": "workloadRef",
    "ResourceSlice.spec": "skipNodeOperations",
    "ResourceSlice.spec.devices": "nodeAllocatableResources nodeAllocatableResourceMappings",
    "ResourceSlice.spec.devices.attributes.[*]": "bools ints strings versions",
    "ResourceSlice.spec.devices.consumesCounters": "compatibilityGroups",
    "ResourceClaim*.requests.exactly": "derivedAttributes",
    "ResourceClaim*.requests.firstAvailable": "derivedAttributes",
}
"""Berth cannot evaluate these. Its reader notices them, and a pod that depends on one waits."""

_CONTAINER = """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe
    resizePolicy securityContext startupProbe stdin stdinOnce terminationMessagePath
    terminationMessagePolicy tty volumeDevices workingDir"""
_SOURCES_WITHOUT_LIMITS = """azureFile cephfs fc flexVolume flocker glusterfs nfs
    photonPersistentDisk quobyte scaleIO storageos vsphereVolume"""
_MERGED_INTO_THE_SELECTOR = "matchLabelKeys mismatchLabelKeys"  # By the API server.

IRRELEVANT = {
    "*.metadata": """annotations deletionGracePeriodSeconds finalizers generateName managedFields
        resourceVersion selfLink""",
    "*.ownerReferences": "blockOwnerDeletion",
    # The API server turns runtimeClassName into overhead, a nodeSelector and tolerations.
    "Pod.spec": """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets os
        readinessGates restartPolicy runtimeClassName securityContext serviceAccount
        serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    "Pod.spec.affinity.pod*.requiredDuringSchedulingIgnoredDuringExecution": (
        _MERGED_INTO_THE_SELECTOR
    ),
    "Pod.spec.affinity.*.podAffinityTerm": _MERGED_INTO_THE_SELECTOR,
    "Pod.spec.*[cC]ontainers": _CONTAINER,
    "Pod.spec.ephemeralContainers": """image name ports resources restartPolicy restartPolicyRules
        targetContainerName""",
    "Pod.*.ports": "name",
    "Pod.*.resources": "claims",
    "Pod.*.restartPolicyRules": "exitCodes",
    "Pod.*.volumeMounts": """mountPath mountPropagation name readOnly recursiveReadOnly subPath
        subPathExpr""",
    "*.tolerations": "tolerationSeconds",
    "Pod.spec.volumes": f"""{_SOURCES_WITHOUT_LIMITS} configMap csi downwardAPI gitRepo projected
        secret""",
    "Pod.spec.volumes.emptyDir": "mode sizeLimit",
    "Pod.spec.volumes.image": "pullPolicy",
    "Pod.spec.volumes.persistentVolumeClaim": "readOnly",
    "Pod.status": """ephemeralContainerStatuses hostIP hostIPs observedGeneration podIP podIPs
        resize volumeHealth""",
    "Pod.status.conditions": "lastProbeTime observedGeneration",
    "Pod.status.*Statuses.state": "running terminated",
    "Pod.status.*[cC]ontainerStatuses": """allocatedResourcesStatus containerID image imageID
        lastState started stopSignal user volumeMounts""",
    "Pod.status.extendedResourceClaimStatus": "requestMappings",
    "Pod.status.nodeAllocatableResourceClaimStatuses": "resourceClaimName",
    # podPreemptionPolicy is about preempting for a resize, which Berth never does.
    "Node.spec": "configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID",
    "*.taint*": "timeAdded",
    # A node's conditions reach a scheduler as taints.
    "Node.status": """addresses capacity conditions config daemonEndpoints features nodeInfo phase
        runtimeHandlers volumesAttached volumesInUse""",
    "*.awsElasticBlockStore": "fsType partition readOnly",
    "*.azureDisk": "cachingMode diskName fsType kind readOnly",
    "*.cinder": "fsType readOnly secretRef",
    "*.gcePersistentDisk": "fsType partition",
    "*.iscsi": """chapAuthDiscovery chapAuthSession fsType initiatorName iscsiInterface lun portals
        secretRef targetPortal""",
    "*.portworxVolume": "fsType readOnly",
    "*.rbd": "fsType keyring secretRef user",
    "PersistentVolume.spec": f"""{_SOURCES_WITHOUT_LIMITS} hostPath local mountOptions
        persistentVolumeReclaimPolicy""",
    "PersistentVolume.spec.claimRef": "apiVersion fieldPath kind resourceVersion",
    "PersistentVolume.spec.csi": """controllerExpandSecretRef controllerPublishSecretRef fsType
        nodeExpandSecretRef nodePublishSecretRef nodeStageSecretRef readOnly volumeAttributes""",
    "PersistentVolume.status": "lastPhaseTransitionTime message reason",
    "PersistentVolumeClaim.spec": "dataSource dataSourceRef",
    "PersistentVolumeClaim.spec.resources": "limits",
    "PersistentVolumeClaim.status": """accessModes allocatedResourceStatuses allocatedResources
        capacity conditions currentVolumeAttributesClassName healthStatus modifyVolumeStatus""",
    "StorageClass": "allowVolumeExpansion mountOptions parameters reclaimPolicy",
    "CSINode": "status",
    "CSINode.spec.drivers": "nodeID topologyKeys",
    "CSIDriver.spec": """attachRequired fsGroupPolicy nodeAllocatableUpdatePeriodSeconds
        podInfoOnMount requiresRepublish seLinuxMount serviceAccountTokenInSecrets tokenRequests
        volumeLifecycleModes""",
    "VolumeAttachment": "status",
    "VolumeAttachment.spec.source": "inlineVolumeSpec",
    "ResourceSlice.spec": "partitionTypeAttribute",
    "ResourceClaim*.spec.devices": "config",
    "ResourceClaim.status.allocation.devices": "config",
    "ResourceClaim.status.allocation.devices.results": "skipNodeOperations",
    "ResourceClaim.status.devices": "data networkData shareID",
    "ResourceClaim.status.devices.conditions": """lastTransitionTime message observedGeneration
        reason""",
    "ResourceClaim.status.reservedFor": "apiGroup",
    "ResourceClaimTemplate.spec": "metadata",
    "DeviceTaintRule": "status",
}
"""These have no bearing on where a pod may go."""


def field_classes(kind: Kind[Any, Any]) -> dict[str, FieldClass]:
    """By path, such as `Pod.spec.containers.image`. A field comes after the one that holds it."""
    named: dict[str, FieldClass] = {f"{kind.name}.{n}": "read" for n in ("apiVersion", "kind")}
    return named | dict(_classes_in(inspect.type_info(kind.wire), kind.name))


def _classes_in(info: inspect.Type, path: str) -> Iterator[tuple[str, FieldClass]]:
    match info:
        case inspect.Metadata(type=inner) | inspect.ListType(item_type=inner):
            yield from _classes_in(inner, path)
        case inspect.UnionType(types=options):
            yield from (found for option in options for found in _classes_in(option, path))
        case inspect.DictType(value_type=inspect.StructType() as inner):
            yield f"{path}.{ANY_KEY}", "read"
            yield from _classes_in(inner, f"{path}.{ANY_KEY}")
        case inspect.StructType(fields=fields) if fields and not path.endswith(".annotations"):
            unsupported = _listed(UNSUPPORTED, path)
            yield from ((f"{path}.{name}", "irrelevant") for name in _listed(IRRELEVANT, path))
            yield from ((f"{path}.{name}", "unsupported") for name in unsupported)
            for field in fields:
                if field.encode_name not in unsupported:
                    yield f"{path}.{field.encode_name}", "read"
                    yield from _classes_in(field.type, f"{path}.{field.encode_name}")


def _listed(table: dict[str, str], path: str) -> list[str]:
    return " ".join(names for key, names in table.items() if fnmatchcase(path, key)).split()


@cache
def known_fields(kind: Kind[Any, Any]) -> Fields:
    known: Fields = {}
    for path in field_classes(kind):
        level = known
        for name in path.split(".")[1:]:
            level = level.setdefault(name, {})
    return known


def unknown_in(value: Any, known: Fields, path: str = "") -> Iterator[str]:
    """The paths of the fields of some parsed JSON that are not among `known`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_in(item, known, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            key = ANY_KEY if ANY_KEY in known else name
            if key not in known:
                yield f"{path}.{name}".removeprefix(".")
            elif known[key]:
                yield from unknown_in(item, known[key], f"{path}.{name}")
