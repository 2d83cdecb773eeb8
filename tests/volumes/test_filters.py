"""Each volume filter and each of its reasons, on nodes a and b in zones a and b."""

import pytest
from msgspec.structs import replace

from berth.config import load_config
from tests.builders import HOSTNAME, ZONE, decide, engine_with, node
from tests.volumes.storage_builders import (
    DRIVER,
    SELECTED_NODE,
    attachment,
    bound,
    bound_claim,
    capacity,
    claim,
    csi_driver,
    csi_node,
    storage_class,
    storage_object,
    user,
    volume,
)

NO_DISK = "node(s) had no available disk"
IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)
TOO_MANY = "node(s) exceed max volume count"
AFFINITY = "node(s) didn't match PersistentVolume's node affinity"
NO_MATCH = "node(s) didn't find available persistent volumes to bind"
NO_ROOM = "node(s) did not have enough free storage"
NO_PV = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
NO_ZONE = "node(s) had no available volume zone"
IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"

OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
BASE = [
    node("a", labels={ZONE: "a"}),
    node("b", labels={ZONE: "b"}),
    storage_class("local"),
    storage_class("dynamic", DRIVER),
    storage_class("at-once", DRIVER, waits=False),
]
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
FOR_C = {"namespace": "default", "name": "c"}
EPHEMERAL = {"ephemeral": {}}
OWNED = {"ownerReferences": [{"kind": "Pod", "name": "p", "uid": "p", "controller": True}]}
ONLY_A = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]
EXCLUSIVE = [bound_claim("c", "v", accessModes=["ReadWriteOncePod"]), volume("v")]


def ebs(name, **fields):
    return {"awsElasticBlockStore": {"volumeID": name, **fields}}


def gce(**fields):
    return {"gcePersistentDisk": {"pdName": "d", **fields}}


def iscsi(**fields):
    return {"iscsi": {"iqn": "iqn.2026-01.com.example:d", **fields}}


def rbd(*monitors, **fields):
    return {"rbd": {"monitors": monitors, "image": "d", **fields}}


def on_a(*sources, name="placed"):
    return user(name, *sources, nodeName="a")


def zoned(labels):
    return bound("c", metadata={"labels": labels})


# Objects, the volumes of the pod p, the feasible nodes, and the reasons of the others.
RESTRICTIONS = {
    "an EBS disk is never shared": (
        [on_a(ebs("d", readOnly=True))],
        [ebs("d", readOnly=True)],
        "b",
        {NO_DISK: 1},
    ),
    "other disks do not conflict": ([on_a(ebs("d"))], [ebs("e"), gce()], "ab", {}),
    "readers share a GCE disk": ([on_a(gce(readOnly=True))], [gce(readOnly=True)], "ab", {}),
    "a writer keeps a reader away": ([on_a(gce())], [gce(readOnly=True)], "b", {NO_DISK: 1}),
    "a reader keeps a writer away": ([on_a(iscsi(readOnly=True))], [iscsi()], "b", {NO_DISK: 1}),
    "one common monitor makes an RBD image the same": (
        [on_a(rbd("m1", "m2"))],
        [rbd("m2", "m3", pool="rbd")],
        "b",
        {NO_DISK: 1},
    ),
    "another pool makes it another": ([on_a(rbd("m"))], [rbd("m", pool="other")], "ab", {}),
    "a free ReadWriteOncePod claim": (EXCLUSIVE, ["c"], "ab", {}),
    "a used one closes every node": ([*EXCLUSIVE, on_a("c")], ["c"], "", {IN_USE: 2}),
    "a disk conflict is reported first": (
        [*EXCLUSIVE, on_a("c", gce())],
        ["c", gce()],
        "",
        {NO_DISK: 1, IN_USE: 1},
    ),
    "a ReadWriteOnce claim is not kept to one pod": ([*bound("c"), on_a("c")], ["c"], "ab", {}),
}
TWO = [*bound("c"), *bound("d")]
LIMITS = {
    "a full node": ([*TWO, csi_node("a", 1), on_a("d")], ["c"], "b", {TOO_MANY: 1}),
    "the last place": ([*TWO, csi_node("a", 2), on_a("d")], ["c"], "ab", {}),
    "a limit of zero": ([*TWO, csi_node("a", 0)], ["c"], "b", {TOO_MANY: 1}),
    "no count is no limit": ([*TWO, csi_node("a", None)], ["c", "d"], "ab", {}),
    "another driver's limit": ([*TWO, csi_node("a", 0, "other")], ["c"], "ab", {}),
    "the pod's own volumes add up": ([*TWO, csi_node("a", 1)], ["c", "d"], "b", {TOO_MANY: 1}),
    "a volume in use there adds nothing, even over the limit": (
        [*TWO, csi_node("a", 1), on_a("c", "d")],
        ["c"],
        "ab",
        {},
    ),
    "a volume counts once for all its users and its attachment": (
        [*TWO, csi_node("a", 2), on_a("d"), on_a("d", name="too"), attachment("pv-d", "a")],
        ["c"],
        "ab",
        {},
    ),
    "the pod's own volume counts again if it is merely attached": (
        [*TWO, csi_node("a", 1), attachment("pv-c", "a")],
        ["c"],
        "b",
        {TOO_MANY: 1},
    ),
    "unbound claims count under their provisioner": (
        [claim("c", of="dynamic"), claim("d", of="dynamic"), csi_node("a", 1), on_a("d")],
        ["c"],
        "b",
        {TOO_MANY: 1},
    ),
    "in-tree disks count under their CSI driver": (
        [*bound("c", csi=None, **ebs("vol-1")), csi_node("a", 1, "ebs.csi.aws.com"), on_a("c")],
        [ebs("vol-2")],
        "b",
        {TOO_MANY: 1},
    ),
    "an in-tree disk is the same however it is spelled": (
        [*bound("c", csi=None, **ebs("vol-1")), csi_node("a", 1, "ebs.csi.aws.com"), on_a("c")],
        [ebs("aws://a/vol-1")],
        "ab",
        {},
    ),
    "so do the claims of an in-tree provisioner": (
        [
            storage_class("pd", "kubernetes.io/gce-pd"),
            claim("c", of="pd"),
            csi_node("a", 0, "pd.csi.storage.gke.io"),
        ],
        ["c"],
        "b",
        {TOO_MANY: 1},
    ),
}
DYNAMIC = [claim("c", "2Gi", "dynamic"), csi_driver()]
MIGRATED = {
    "annotations": {"storage.alpha.kubernetes.io/migrated-plugins": "x,kubernetes.io/aws-ebs"}
}
B_MIGRATED = storage_object("CSINode", "b", MIGRATED)
BINDING = {
    "a migrated node is judged by its driver's zone label": (
        [
            *bound("c", (OLD_ZONE, "b"), csi=None, **ebs("d")),
            B_MIGRATED,
            node("b", labels={"topology.ebs.csi.aws.com/zone": "b"}),
        ],
        ["c"],
        "b",
        {AFFINITY: 1},
    ),
    "which an in-tree volume's own zone label then requires": (
        [*bound("c", csi=None, metadata={"labels": {ZONE: "a__b"}}, **ebs("d")), B_MIGRATED],
        ["c"],
        "a",
        {AFFINITY: 1},
    ),
    "a bound volume's affinity": (bound("c", "b"), ["c"], "b", {AFFINITY: 1}),
    "an ephemeral claim's volume is missing": (
        [
            claim(
                "p-v0",
                volumeName="gone",
                metadata=OWNED | {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            )
        ],
        [EPHEMERAL],
        "",
        {NO_PV: 2},
    ),
    "an ephemeral claim waits like any other": (
        [claim("p-v0", metadata=OWNED), volume("v", "a")],
        [EPHEMERAL],
        "a",
        {NO_MATCH: 1},
    ),
    "bound and waiting claims each give a reason": (
        [*bound("d", "b"), claim("c")],
        ["c", "d"],
        "",
        {AFFINITY: 1, NO_MATCH: 2},
    ),
    "two claims need two volumes": (
        [claim("c"), claim("d"), volume("v", "a"), volume("w")],
        ["c", "d"],
        "a",
        {NO_MATCH: 1},
    ),
    "a claim mounted twice needs one": ([claim("c"), volume("v")], ["c", "c"], "ab", {}),
    "a volume set aside for the claim rules out the others": (
        [claim("c"), volume("v"), volume("w", "b", claimRef=FOR_C, phase="Pending")],
        ["c"],
        "b",
        {NO_MATCH: 1},
    ),
    "the old class annotation outranks the field": (
        [
            claim(
                "c",
                of="at-once",
                metadata={"annotations": {"volume.beta.kubernetes.io/storage-class": "local"}},
            ),
            volume("v"),
        ],
        ["c"],
        "ab",
        {},
    ),
    "a selected node pins the claim": (
        [
            claim("c", of="dynamic", metadata={"annotations": {SELECTED_NODE: "b"}}),
            volume("v", of="dynamic"),
        ],
        ["c"],
        "b",
        {NO_MATCH: 1},
    ),
    "allowed topologies": (
        [storage_class("zonal", DRIVER, allowedTopologies=ONLY_A), claim("c", of="zonal")],
        ["c"],
        "a",
        {NO_MATCH: 1},
    ),
    "capacity": ([*DYNAMIC, capacity("a", "2Gi"), capacity("b", "1Gi")], ["c"], "a", {NO_ROOM: 1}),
    "the maximum volume size outranks capacity": (
        [*DYNAMIC, capacity("a", "9Gi", maximumVolumeSize="1Gi")],
        ["c"],
        "",
        {NO_ROOM: 2},
    ),
    "capacity with no topology, or of another class, is none": (
        [*DYNAMIC, capacity("a", "9Gi", nodeTopology=None), capacity("b", "9Gi", "other")],
        ["c"],
        "",
        {NO_ROOM: 2},
    ),
    "capacity with an empty topology is everywhere": (
        [*DYNAMIC, capacity("a", "9Gi", nodeTopology={})],
        ["c"],
        "ab",
        {},
    ),
    "a driver that reports none has room": ([DYNAMIC[0], csi_driver(False)], ["c"], "ab", {}),
    "an existing volume needs no capacity": (
        [*DYNAMIC, volume("v", "a", "2Gi", "dynamic")],
        ["c"],
        "a",
        {NO_ROOM: 1},
    ),
    "the smallest claim that fails gives the reason": (
        [*DYNAMIC, claim("d", "3Gi"), capacity("a", "2Gi")],
        ["d", "c"],
        "",
        {NO_MATCH: 1, NO_ROOM: 1},
    ),
}
ZONES = {
    "a volume's zone label": (zoned({ZONE: "a"}), ["c"], "a", {NO_ZONE: 1}),
    "several zones": (zoned({ZONE: "b__c"}), ["c"], "b", {NO_ZONE: 1}),
    "an old key falls back to the current": (zoned({OLD_ZONE: "a"}), ["c"], "a", {NO_ZONE: 1}),
    "but not the reverse": (
        [*zoned({ZONE: "a"}), node("b", labels={OLD_ZONE: "a"})],
        ["c"],
        "a",
        {NO_ZONE: 1},
    ),
    "a node with no such labels passes": ([*zoned({ZONE: "a"}), node("b")], ["c"], "ab", {}),
    "a zone is not a region": (
        zoned({"topology.kubernetes.io/region": "a"}),
        ["c"],
        "",
        {NO_ZONE: 2},
    ),
    "a malformed list is ignored": (zoned({ZONE: "a____c"}), ["c"], "ab", {}),
}
FILTERS = RESTRICTIONS | LIMITS | BINDING | ZONES


@pytest.mark.parametrize("order", [list, reversed], ids=["nodes first", "pods first"])
@pytest.mark.parametrize("name", FILTERS)
def test_filters(name, order):
    objects, sources, feasible, reasons = FILTERS[name]
    latest = {(each["kind"], each["metadata"]["name"]): each for each in [*BASE, *objects]}
    decision = decide(engine_with(*order(latest.values())), user("p", *sources))
    assert "".join(sorted(candidate.node for candidate in decision.candidates)) == feasible
    assert decision.reasons == reasons


UNSUITED = {
    "too small": {"size": "1023Mi"},
    "of another class": {"of": "other"},
    "of another mode": {"volumeMode": "Block"},
    "of another attributes class": {"volumeAttributesClassName": "fast"},
    "without the access mode": {"accessModes": ["ReadOnlyMany"]},
    "not selected": {"metadata": {"labels": {"tier": "slow"}}},
    "being deleted": {"metadata": DELETED},
    "released": {"phase": "Released"},
    "set aside for another claim": {"claimRef": FOR_C | {"name": "other"}},
    "set aside for an earlier claim of that name": {"claimRef": FOR_C | {"uid": "earlier"}},
}


@pytest.mark.parametrize("name", UNSUITED)
def test_a_claim_passes_over_a_volume_that_is(name):
    not_slow = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["slow"]}]}
    objects = [claim("c", selector=not_slow), volume("v", "a", **UNSUITED[name]), volume("w", "b")]
    decision = decide(engine_with(*BASE, *objects), user("p", "c"))
    assert (decision.node, decision.reasons) == ("b", {NO_MATCH: 1})


# Objects, the volumes of the pod p, and the volume that each claim gets on node a.
CHOICES = {
    "the smallest that fits, and the first name among equals": (
        [
            claim("c", "2Gi"),
            volume("big", "a", "9Gi"),
            volume("y", None, "3Gi"),
            volume("x", "a", "3Gi"),
            volume("tiny", "a"),
        ],
        ["c"],
        {"c": "x"},
    ),
    "the smallest claim chooses first": (
        [claim("c", "2Gi"), claim("d"), volume("v", "a", "2Gi"), volume("w", "a", "3Gi")],
        ["c", "d"],
        {"c": "w", "d": "v"},
    ),
    "one set aside wins over a smaller": (
        [claim("c"), volume("v"), volume("w", size="9Gi", claimRef=FOR_C)],
        ["c"],
        {"c": "w"},
    ),
    "what cannot be matched is provisioned": (
        [
            claim("c", of="dynamic"),
            claim("d", of="dynamic"),
            volume("v", "a", of="dynamic"),
            volume("w", "b", of="dynamic"),
        ],
        ["c", "d"],
        {"c": "v", "d": None},
    ),
    "a bound claim needs no choice": (bound("c"), ["c"], {}),
}


@pytest.mark.parametrize("name", CHOICES)
def test_choices(name):
    objects, sources, expected = CHOICES[name]
    pod = user("p", *sources, nodeSelector={HOSTNAME: "a"})
    decision = decide(engine_with(*BASE, *objects), pod)
    assert decision.node == "a"
    assert {choice.claim: choice.volume for choice in decision.volumes} == expected


REFUSALS = [
    ([claim("c", metadata=DELETED)], ["c", "d"], 'persistentvolumeclaim "d" not found'),
    (
        [],
        [EPHEMERAL],
        'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-v0"',
    ),
    (
        [bound_claim("c", "v", phase="Lost")],
        ["c"],
        'persistentvolumeclaim "c" bound to non-existent persistentvolume "v"',
    ),
    ([claim("c", metadata=DELETED)], ["c"], 'persistentvolumeclaim "c" is being deleted'),
    (
        [claim("p-v0")],
        [EPHEMERAL],
        "PVC default/p-v0 was not created for pod default/p (pod is not owner)",
    ),
    ([claim("c", of="at-once")], ["c"], IMMEDIATE),
    ([claim("c", of="unknown")], ["c"], IMMEDIATE),
    ([claim("c", volumeName="v"), volume("v")], ["c"], IMMEDIATE),
    ([bound_claim("c", "v")], ["c"], 'persistentvolume "v" not found'),
]


@pytest.mark.parametrize(("objects", "sources", "reason"), REFUSALS)
def test_refusals_before_any_node_is_judged(objects, sources, reason):
    decision = decide(engine_with(*BASE, *objects), user("p", *sources))
    assert decision.message == f"0/2 nodes are available: {reason}."


ALONE = [
    ("NodeVolumeLimits", [], 'looking up PVC default/c: persistentvolumeclaim "c" not found'),
    ("VolumeBinding", [], 'persistentvolumeclaim "c" not found'),
    ("VolumeZone", [], 'persistentvolumeclaim "c" not found'),
    (
        "VolumeZone",
        [claim("c", of="")],
        "PersistentVolumeClaim had no pv name and storageClass name",
    ),
    ("VolumeZone", [claim("c", of="x")], 'storageclass.storage.k8s.io "x" not found'),
    ("VolumeZone", [claim("c", of="at-once")], "PersistentVolume had no name"),
]


@pytest.mark.parametrize(("plugin", "objects", "reason"), ALONE)
def test_a_filter_that_runs_alone_checks_the_claims_itself(plugin, objects, reason):
    config = load_config(None)
    profile = replace(config.profiles[0], prefilters=(), filters=(plugin,))
    engine = engine_with(*BASE, *objects, config=replace(config, profiles=(profile,)))
    assert decide(engine, user("p", "c")).reasons == {reason: 2}
