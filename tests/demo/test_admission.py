"""The simulated kubelet's topology manager."""

import json

import pytest

from berth_demo_nodes.admission import AFFINITY_ERROR, POD_ZONES, Admitted, Machine, Zone

GI = 2**30
GPU = "example.com/gpu"
HUGE = "hugepages-1Gi"


def container(cpu, memory="1Gi", sidecar=False, **more):
    limits = {"cpu": str(cpu), "memory": memory, **more}
    return {"resources": {"limits": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


def pod(*containers, init=(), name="p", namespace="default"):
    def spelt_out(given):
        return [each if isinstance(each, dict) else container(each) for each in given]

    spec = {"containers": spelt_out(containers), "initContainers": spelt_out(init)}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def machine(*free, size=8, policy="single-numa-node", scope="container", **each_zone):
    return Machine([Zone(size, size - cpus, **each_zone) for cpus in free], policy, scope)


def cpus(**by_zone):
    return {int(zone[1:]): {"cpu": amount} for zone, amount in by_zone.items()}


BURSTABLE = {"resources": {"requests": {"cpu": "3"}}}
SIDECAR = container(2, sidecar=True)
WITH_GPU = {"devices": {GPU: 1}}
CASES = {
    "containers take a zone each": (machine(4, 4), pod(3, 3), cpus(z0=3, z1=3)),
    "pod scope needs one zone for all": (machine(4, 4, scope="pod"), pod(3, 3), None),
    "a burstable pod is not aligned": (machine(4, 4, scope="pod"), pod(BURSTABLE, BURSTABLE), {}),
    "there is no backtracking": (machine(4, 2), pod(2, 4), None),
    "the other order fits": (machine(4, 2), pod(4, 2), cpus(z0=4, z1=2)),
    "fractional CPUs are shared": (machine(4, 4), pod(4, "4500m"), cpus(z0=4)),
    "restricted refuses a needless split": (machine(3, 3, policy="restricted"), pod(4), None),
    "reserved CPUs count towards width": (machine(7, 7, policy="restricted"), pod(8), None),
    "restricted splits what must be": (
        machine(8, 8, policy="restricted"),
        pod(10),
        cpus(z0=8, z1=2),
    ),
    "a wholly free zone goes first": (
        machine(7, 8, policy="restricted"),
        pod(10),
        cpus(z0=2, z1=8),
    ),
    "widths must agree": (
        machine(8, 8, policy="restricted", **WITH_GPU),
        pod(container(10, **{GPU: "1"})),
        None,
    ),
    "single-numa-node never splits": (machine(8, 8), pod(10), None),
    "best-effort splits": (machine(3, 3, policy="best-effort"), pod(4), cpus(z0=3, z1=1)),
    "none splits": (machine(3, 3, policy="none"), pod(4), cpus(z0=3, z1=1)),
    "an init container ties the pod to its zone": (machine(2, 8), pod(6, init=[1]), None),
    "so it does on a large machine": (machine(4, 32, size=32), pod(26, init=[1]), None),
    "pod scope is not tied": (machine(2, 8, scope="pod"), pod(6, init=[1]), cpus(z1=6)),
    "an init container's CPUs are reused": (machine(4, 0), pod(2, 2, init=[4]), cpus(z0=4)),
    "those that are not stay taken": (machine(4, 0), pod(1, init=[4]), cpus(z0=4)),
    "they are not preferred to a whole zone": (
        machine(7, 8, policy="restricted"),
        pod(12, init=[6]),
        cpus(z0=6, z1=8),
    ),
    "the tie ends once they are": (machine(2, 8), pod(1, 6, init=[1]), cpus(z0=1, z1=6)),
    "a sidecar keeps its share": (machine(4, 4), pod(3, init=[SIDECAR]), cpus(z0=2, z1=3)),
    "an init container runs beside earlier sidecars": (
        machine(4, 4, scope="pod"),
        pod(1, init=[SIDECAR, 3]),
        None,
    ),
    "but not beside later ones": (
        machine(4, 4, scope="pod"),
        pod(1, init=[3, SIDECAR]),
        cpus(z0=3),
    ),
    "devices are aligned at any QoS": (
        machine(4, 4, **WITH_GPU),
        pod({"resources": {"limits": {GPU: "2"}}}),
        None,
    ),
    "what no zone offers is not aligned": (
        machine(4, 4),
        pod(container(1, **{GPU: "1"})),
        cpus(z0=1),
    ),
    "hugepages must share the CPUs' zone": (
        Machine([Zone(8, memory={"memory": 8 * GI}), Zone(2, memory={"memory": GI, HUGE: GI})]),
        pod(container(4, **{HUGE: "1Gi"})),
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_admission(name):
    kubelet, manifest, zones = CASES[name]
    assert kubelet.would_admit(manifest) == (zones is not None)
    assert not kubelet.pods
    verdict = kubelet.admit(manifest)
    if zones is None:
        assert (verdict.reason, kubelet.pods) == (AFFINITY_ERROR, {})
    else:
        assert verdict.zones == zones


def test_a_zone_serves_memory_alone_or_in_one_set():
    kubelet = machine(8, 8, policy="restricted", memory={"memory": 4 * GI})
    wide, narrow = pod(container("500m", "5Gi"), name="wide"), pod("500m", name="narrow")
    assert kubelet.admit(wide).zones == {0: {"memory": 4 * GI}, 1: {"memory": GI}}
    assert not kubelet.would_admit(narrow)
    kubelet.release(wide)
    assert isinstance(kubelet.admit(narrow), Admitted)
    assert not kubelet.would_admit(wide)


def test_the_report_shows_what_is_left_and_who_holds_the_rest():
    kubelet = machine(7, 8)
    kubelet.admit(pod(4, name="a"))
    kubelet.admit(pod(BURSTABLE, name="b", namespace="kube-system"))
    report = kubelet.topology("n")
    assert [zone["resources"] for zone in report["zones"]] == [
        [{"name": "cpu", "capacity": "8", "allocatable": "7", "available": "3"}],
        [{"name": "cpu", "capacity": "8", "allocatable": "8", "available": "8"}],
    ]
    assert report["attributes"][-1]["value"] == "pfp0v001946bb722063b6bab"
    assert json.loads(report["metadata"]["annotations"][POD_ZONES]) == {
        "default/a": {"node-0": {"cpu": "4"}},
        "kube-system/b": {},
    }
