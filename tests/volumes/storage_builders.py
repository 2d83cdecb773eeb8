"""Storage manifests in a line."""

from tests.builders import HOSTNAME, pod

DRIVER = "disks.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
IS_DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}


def storage_object(kind, name, metadata=None, **fields):
    version = "v1" if kind.startswith("Persistent") else "storage.k8s.io/v1"
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def storage_class(name, provisioner="kubernetes.io/no-provisioner", waits=True, **fields):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    return storage_object(
        "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields
    )


def claim(name, size="1Gi", of="local", *, metadata=None, phase="Pending", **spec):
    spec = {
        "storageClassName": of,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **spec,
    }
    metadata = {"namespace": "default", **(metadata or {})}
    return storage_object(
        "PersistentVolumeClaim", name, metadata, spec=spec, status={"phase": phase}
    )


def bound_claim(name, to, **options):
    metadata = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return claim(name, metadata=metadata, volumeName=to, **options)


def volume(name, on=None, size="1Gi", of="local", *, metadata=None, phase="Available", **spec):
    """`on` is a node's name, or a label and its value. It is a CSI volume unless `spec` differs."""
    if on:
        key, value = (HOSTNAME, on) if isinstance(on, str) else on
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    spec = {
        "storageClassName": of,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "csi": {"driver": DRIVER, "volumeHandle": name},
        **spec,
    }
    return storage_object("PersistentVolume", name, metadata, spec=spec, status={"phase": phase})


def local_volume(name, on):
    return volume(name, on, csi=None, local={"path": f"/mnt/{name}"})


def bound(name, on=None, **options):
    """A claim, and its volume pv-NAME."""
    reference = {"namespace": "default", "name": name}
    return [
        bound_claim(name, f"pv-{name}"),
        volume(f"pv-{name}", on, phase="Bound", claimRef=reference, **options),
    ]


def csi_node(name, limit, driver=DRIVER):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return storage_object("CSINode", name, spec={"drivers": drivers})


def csi_driver(reports_capacity=True):
    return storage_object("CSIDriver", DRIVER, spec={"storageCapacity": reports_capacity})


def capacity(on, amount, of="dynamic", **fields):
    return storage_object(
        "CSIStorageCapacity",
        f"{of}-{on}",
        {"namespace": "default"},
        **{
            "storageClassName": of,
            "capacity": amount,
            "nodeTopology": {"matchLabels": {HOSTNAME: on}},
            **fields,
        },
    )


def attachment(name, on):
    spec = {"attacher": DRIVER, "nodeName": on, "source": {"persistentVolumeName": name}}
    return storage_object("VolumeAttachment", f"{name}-{on}", spec=spec)


def user(name, *sources, **options):
    """A pod. Each source is a claim's name or a volume source."""
    volumes = [
        {"name": f"v{index}"}
        | ({"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each)
        for index, each in enumerate(sources)
    ]
    return pod(name, volumes=volumes, **options)


def stateful_set(replicas, **pod_spec):
    """The set db, whose pods each claim 1Gi of the default class."""
    template = user("db", labels={"app": "db"}, **pod_spec)
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": template["spec"]},
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": claim("data", of=None)["spec"]}
        ],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": spec,
    }
