"""Finds misspelled and misindented fields, which would otherwise change a result in silence."""

from collections.abc import Iterator
from typing import Any

from berth.manifests.manifest import Manifest, dig

Fields = dict[str, Any]
"""Each known field, with its own fields if they are checked too."""


def _fields(names: str, **nested: Fields) -> Fields:
    return dict.fromkeys(names.split()) | nested


_RESOURCES = _fields("requests limits claims")
_RULES = _fields(
    "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution"
)
_CONTAINER = _fields(
    """name image command args workingDir ports envFrom env resizePolicy restartPolicy
    restartPolicyRules volumeMounts volumeDevices livenessProbe readinessProbe startupProbe
    lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext
    stdin stdinOnce tty""",
    resources=_RESOURCES,
)
_POD_SPEC = _fields(
    """volumes ephemeralContainers restartPolicy terminationGracePeriodSeconds
    activeDeadlineSeconds dnsPolicy nodeSelector serviceAccountName serviceAccount
    automountServiceAccountToken nodeName hostNetwork hostPID hostIPC shareProcessNamespace
    securityContext imagePullSecrets hostname subdomain schedulerName hostAliases
    priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks
    preemptionPolicy overhead topologySpreadConstraints setHostnameAsFQDN os hostUsers
    schedulingGates resourceClaims hostnameOverride""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    tolerations=_fields("key operator value effect tolerationSeconds"),
    affinity=_fields("", nodeAffinity=_RULES, podAffinity=_RULES, podAntiAffinity=_RULES),
)
_WORKLOAD_SPEC = _fields(
    """replicas selector strategy updateStrategy minReadySeconds revisionHistoryLimit paused
    progressDeadlineSeconds serviceName podManagementPolicy volumeClaimTemplates ordinals
    persistentVolumeClaimRetentionPolicy parallelism completions completionMode suspend
    activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit backoffLimitPerIndex
    maxFailedIndexes manualSelector ttlSecondsAfterFinished podReplacementPolicy managedBy""",
    template=_fields("metadata", spec=_POD_SPEC),
)
_SPECS = {
    "Pod": ("spec", _POD_SPEC),
    "Node": (
        "spec",
        _fields("podCIDR podCIDRs providerID unschedulable taints configSource externalID"),
    ),
    "CronJob": ("spec.jobTemplate.spec", _WORKLOAD_SPEC),
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        ("spec", _WORKLOAD_SPEC),
    ),
}


def stray_fields(manifest: Manifest) -> Iterator[str]:
    if manifest.kind in _SPECS:
        path, known = _SPECS[manifest.kind]
        yield from _strays(dig(manifest.content, *path.split(".")), known, path)


def _strays(value: Any, known: Fields, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strays(item, known, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in known:
                yield f"{path}.{name}"
            elif known[name]:
                yield from _strays(item, known[name], f"{path}.{name}")
