"""KubeVirt's objects as manifests. Frequencies are in Hz."""

from tests.builders import node, pod

G = 10**9
FREQUENCY = "cpu-timer.node.kubevirt.io/tsc-frequency"
SCALABLE = "cpu-timer.node.kubevirt.io/tsc-scalable"
SCHEDULABLE = "kubevirt.io/schedulable"
PREFIX = "scheduling.node.kubevirt.io/tsc-frequency-"
INVTSC = {"cpu": {"features": [{"name": "invtsc", "policy": "require"}]}}
REENLIGHTENED = {"features": {"hyperv": {"reenlightenment": {"enabled": True}}}}


def host(name, frequency, *, scalable=False, schedulable=True, runs=(), labels=None, **rest):
    """`runs` are the frequencies that it has scheduling labels for."""
    own = {SCALABLE: str(scalable).lower(), SCHEDULABLE: str(schedulable).lower()}
    own |= {} if frequency is None else {FREQUENCY: str(frequency)}
    own |= {f"{PREFIX}{each}": "true" for each in runs}
    return node(name, labels=own | (labels or {}), **rest)


def vmi(name, domain=INVTSC, *, hint=None, on=None, status=None, **spec):
    state = {"phase": "Running", "nodeName": on} if on else {}
    state |= {} if hint is None else {"topologyHints": {"tscFrequency": hint}}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"architecture": "amd64", "domain": {"memory": {"guest": "1Gi"}} | domain, **spec},
        "status": state | (status or {}),
    }


def launcher(vm, hint, cpu="1", *, selector=None, **spec):
    selects = {SCHEDULABLE: "true"} | ({f"{PREFIX}{hint}": "true"} if hint else {})
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": vm}
    manifest = pod(
        f"virt-launcher-{vm}", cpu, labels=labels, nodeSelector=selects | (selector or {}), **spec
    )
    owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner | {"name": vm, "uid": vm}]
    return manifest | {"status": {"phase": "Running" if "nodeName" in spec else "Pending"}}


def kubevirt(override=None):
    developer = {} if override is None else {"minimumClusterTSCFrequency": override}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "KubeVirt",
        "metadata": {"name": "kubevirt", "namespace": "default"},
        "spec": {"configuration": {"developerConfiguration": developer}},
    }


def labelled_for(labels):
    return {int(key.removeprefix(PREFIX)) for key in labels if key.startswith(PREFIX)}
