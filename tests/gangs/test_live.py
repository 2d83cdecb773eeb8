"""Gangs on a real API server, with CRDs that have no schema. No operator or kubelet runs here.

This server is 1.34, which lacks Kubernetes' own PodGroup, so only `test_scenarios.py` has that.
Each test has a namespace and a pool of nodes of its own, and each pod takes one slot.
"""

import json
import shutil
import subprocess
from collections import Counter
from itertools import count, islice

import psycopg
import pytest

from berth.client import Client
from berth_demo_nodes.definitions import schemaless_crd
from tests.builders import NODES, node, pod
from tests.e2e.cluster_views import unscheduled_condition
from tests.gangs import builders
from tests.gangs.builders import API_VERSIONS, BLOCK, PREFERRED, RACK, REQUIRED, racks
from tests.rig import ApiServer, Nats, wait_until
from tests.rig.ledger import logged
from tests.rig.services import Scheduling, Service
from tests.rig.up import BERTH
from tests.rig.webhook import BINDING, Webhook

pytestmark = pytest.mark.server

CONFIG = f"""
kind: KubeSchedulerConfiguration
apiVersion: kubescheduler.config.k8s.io/v1
profiles:
- pluginConfig: [{{name: GangScheduling, args: {{topologyLevels: [{BLOCK}, {RACK}]}}}}]
"""
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FOUR_SLOTS = [node("a", "2"), node("b", "2")]
IN_A_RACK = {REQUIRED: RACK}
_numbers = count()


@pytest.fixture(scope="module")
def system(tmp_path_factory, postgres_server):
    folder = tmp_path_factory.mktemp("gangs")
    (folder / "config.yaml").write_text(CONFIG)
    postgres_server.start()
    with ApiServer(folder / "kubernetes") as server, Nats(folder) as nats:
        kube, database = server.client, postgres_server.create_database()
        for form in ("scheduler-plugins", "volcano"):
            kube.create(DEFINITIONS, schemaless_crd(API_VERSIONS[form], "PodGroup", "Namespaced"))
        for value in (50, 100):
            priority_class = {"metadata": {"name": f"p{value}"}, "value": value}
            kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority_class)
        settings = {"config": folder / "config.yaml", "volcano_status": "true"}
        with (
            Webhook(folder / "webhook", kube) as webhook,
            Scheduling(folder, nats, server, **settings) as berth,
            Service("recorder", folder, nats_url=nats.url, database_url=database),
            Service("api", folder, nats_url=nats.url, database_url=database) as api,
        ):
            api.wait_ready()
            yield kube, berth, nats, webhook, f"http://127.0.0.1:{api.port}", database
    shutil.rmtree(folder / "kubernetes/etcd")


class Team:
    def __init__(self, kube, berth, nats, webhook, url, database):
        self.kube, self.berth, self.nats, self.webhook = kube, berth, nats, webhook
        self.url, self.database, self.name = url, database, f"team-{next(_numbers)}"
        self.pods = f"/api/v1/namespaces/{self.name}/pods"
        kube.create("/api/v1/namespaces", {"metadata": {"name": self.name}})

    def groups(self, form):
        return f"/apis/{API_VERSIONS[form]}/namespaces/{self.name}/podgroups"

    def add_nodes(self, *nodes):
        for each in nodes:
            own = each["metadata"]
            labels = own["labels"] | {"team": self.name}
            metadata = {"name": f"{self.name}-{own['name']}", "labels": labels}
            self.kube.create(NODES, each | {"metadata": metadata})
        wait_until(lambda: metadata["name"] in logged(self.nats, "Node"))

    def add(self, *manifests):
        for each in manifests:
            each = each | {"metadata": each["metadata"] | {"namespace": self.name}}
            if each["kind"] == "PodGroup":
                [form] = [form for form, api in API_VERSIONS.items() if api == each["apiVersion"]]
                self.kube.create(self.groups(form), each)
            else:
                own = {"nodeSelector": {"team": self.name}, "terminationGracePeriodSeconds": 0}
                self.kube.create(self.pods, each | {"spec": each["spec"] | own})

    def delete(self, *names):
        for name in names:
            self.kube.delete(f"{self.pods}/{name}")

    def bound(self):
        pods = self.kube.list(self.pods)
        nodes = {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}
        return {name: at.removeprefix(f"{self.name}-") for name, at in nodes.items() if at}

    def wait_bound(self, *names):
        wait_until(lambda: sorted(self.bound()) == sorted(names), what=f"{names} to be bound")

    def by_rack(self):
        return Counter(name.partition("-")[0] for name in self.bound().values())

    def wait_refused(self, name, saying):
        def refusal():
            condition = unscheduled_condition(self.kube.get(f"{self.pods}/{name}"))
            return condition and saying in condition["message"] and condition

        return wait_until(refusal, what=f"{name} to be refused with {saying!r}")

    def decisions(self):
        return list(Client(self.url).decisions(namespace=self.name))[::-1]

    def ask(self, *arguments):
        command = [*BERTH, *arguments, "--server", self.url]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def query(self, text):
        with psycopg.connect(self.database) as connection:
            return connection.execute(text, [self.name]).fetchall()


@pytest.fixture
def team(system):
    return Team(*system)


def names(gang, size):
    return [f"{gang}-{index}" for index in range(size)]


def test_a_gang_that_does_not_fit_lets_a_lone_pod_pass_and_is_shown_as_one(team):
    team.add_nodes(*FOUR_SLOTS)
    team.add(*builders.gang("g", 5))
    for name in names("g", 5):
        assert team.wait_refused(name, "it needs 5 members, and 4 fit")["reason"] == "Unschedulable"
    team.add(pod("lone", "1"))
    team.wait_bound("lone")
    wait_until(lambda: any(each.node for each in team.decisions()))
    why = team.ask("why", f"{team.name}/podgroup/g")
    assert "Gang g needs 5 members: 5 exist, 0 placed or done and 3 would fit." in why.stdout
    rows = team.ask("history", "-n", team.name).stdout.splitlines()[1:]
    assert {row.split()[2].removeprefix(team.name) for row in rows} == {"/lone", "/podgroup/g"}
    assert f"{team.name}/podgroup/g  5 pods" in team.ask("pending", "-n", team.name).stdout


def test_of_two_interleaved_gangs_the_second_waits_for_the_first_to_end(team):
    team.add_nodes(*FOUR_SLOTS)
    pairs = zip(*(builders.gang(name, 3, form="koordinator") for name in "ab"), strict=True)
    team.add(*(each for pair in pairs for each in pair))
    team.wait_refused("b-2", "it needs 3 members, and 1 fits")
    team.wait_bound(*names("a", 3))
    team.delete(*names("a", 3))
    team.wait_bound(*names("b", 3))


def test_none_binds_until_the_gate_goes(team):
    team.add_nodes(*FOUR_SLOTS)
    gated = builders.member("g-2", "g", schedulingGates=[{"name": "example.com/wait"}])
    team.add(gated, *builders.gang("g", 2, 3))
    team.wait_refused("g-0", "2 of 3 members exist")
    assert team.bound() == {}
    team.kube.patch(f"{team.pods}/g-2", {"spec": {"schedulingGates": None}})
    team.wait_bound(*names("g", 3))


def test_four_of_five_bind_with_a_minimum_of_two(team):
    team.add_nodes(*FOUR_SLOTS)
    team.add(*builders.gang("g", 5, 2))
    team.wait_refused("g-4", "2 Insufficient cpu")
    team.wait_bound(*names("g", 4))


def test_a_replacement_binds_alone_in_its_rack_or_waits(team):
    team.add_nodes(*racks("X", r1=4, r2=5))
    team.add(*builders.gang("g", 4, topology=IN_A_RACK))
    team.wait_bound(*names("g", 4))
    freed = f"{team.name}-{team.bound()['g-0']}"
    team.delete("g-0")
    team.add(pod("other", "1", nodeName=freed), builders.member("g-4", "g"))
    team.wait_refused("g-4", "none fits in rack r1")
    team.delete("other")
    team.wait_bound("g-1", "g-2", "g-3", "g-4")
    assert team.by_rack() == {"r1": 4}


def test_a_driver_waits_for_min_resources(team):
    """The sum is over every node, so this one counts a resource that no other test's has."""
    team.add_nodes(node("a", extra={"example.com/unit": "8"}))
    team.add(*builders.gang("spark", 1, spec={"minResources": {"example.com/unit": "10"}}))
    team.wait_refused("spark-0", "ask for 10 example.com/unit, and all nodes together have 8")
    team.add_nodes(node("b", extra={"example.com/unit": "2"}))
    team.wait_bound("spark-0")


def test_the_tightest_rack_is_taken_and_a_gang_that_none_holds_waits(team):
    team.add_nodes(*racks("X", r1=8, r2=5, r3=3))
    team.add(*builders.gang("big", 9, topology=IN_A_RACK))
    team.add(*builders.gang("small", 4, form="volcano", topology=IN_A_RACK))
    team.wait_refused("big-8", "8 fit in the best one (r1)")
    team.wait_bound(*names("small", 4))
    assert team.by_rack() == {"r2": 4}
    placed = (
        "SELECT gang, fit, domain FROM gang_attempts WHERE namespace = %s AND diagnosis IS NULL"
    )
    assert wait_until(lambda: team.query(placed)) == [("small", 4, {RACK: "r2"})]
    why = team.ask("why", f"{team.name}/small-1").stdout
    assert "Gang small needs 4 members: 4 were placed at once in rack r2." in why


def test_a_preferred_rack_gives_way_to_the_tightest_block(team):
    team.add_nodes(*racks("X", x1=4, x2=3, x3=2), *racks("Y", y1=5, y2=5, y3=1))
    team.add(*builders.gang("g", 6, topology={PREFERRED: RACK}))
    team.wait_bound(*names("g", 6))
    assert team.by_rack() == {"x1": 4, "x3": 2}


def test_victims_go_only_for_a_gang_that_then_starts(team):
    team.add_nodes(*FOUR_SLOTS)
    for at in "ab":
        own = {"nodeName": f"{team.name}-{at}"}
        team.add(
            pod(f"low-{at}", "1", **own), pod(f"high-{at}", "1", priorityClassName="p100", **own)
        )
    team.add(*builders.gang("three", 3, priorityClassName="p50"))
    team.wait_refused("three-2", "evicting pods of lower priority would not make enough room")
    assert len(team.bound()) == 4
    team.add(*builders.gang("two", 2, priorityClassName="p50"))
    team.wait_bound("high-a", "high-b", "two-0", "two-1")


def test_a_lone_preemptor_takes_the_whole_gang_and_each_victims_node_is_recorded(team):
    team.add_nodes(*FOUR_SLOTS)
    team.add(*builders.gang("g", 4))
    team.wait_bound(*names("g", 4))
    nodes = {name: f"{team.name}-{at}" for name, at in team.bound().items()}
    team.add(pod("urgent", "1", priorityClassName="p50"))
    team.wait_bound("urgent")
    preempted = "SELECT pod, node FROM preemptions WHERE namespace = %s"
    wait_until(lambda: dict(team.query(preempted)) == nodes)
    events = Client(team.url).subscribe(since="1h", namespace=team.name)
    told = (event.data for event in events if event.type == "preempted")
    assert {each.pod.name: each.node for each in islice(told, 4)} == nodes


def test_a_volcano_group_is_inqueue_at_once_and_running_once_bound(team):
    def phase():
        return team.kube.get(f"{team.groups('volcano')}/g").get("status", {}).get("phase")

    team.add_nodes(*FOUR_SLOTS)
    group, *members = builders.gang("g", 2, form="volcano")
    team.add(group)
    wait_until(lambda: phase() == "Inqueue")
    team.add(*members)
    wait_until(lambda: phase() == "Running")
    assert len(team.bound()) == 2


def test_after_every_service_is_killed_the_rest_bind_as_logged(team):
    team.add_nodes(*FOUR_SLOTS)
    team.berth.binder.kill()  # So that the four decisions stay open.
    team.add(*builders.gang("g", 4))
    wait_until(lambda: len([each for each in team.decisions() if each.node]) == 4)
    decided = {each.pod.name: each.node for each in team.decisions() if each.node}
    for service in team.berth.all:
        service.kill()
    for name in ("g-0", "g-1"):  # As if the binder's requests for these had got through.
        binding = {"metadata": {"name": name}, "target": {"name": decided[name]}}
        team.kube.create(f"{team.pods}/{name}/binding", binding)
    team.berth.__enter__()
    team.wait_bound(*names("g", 4))
    assert {name: f"{team.name}-{at}" for name, at in team.bound().items()} == decided


def test_after_one_refused_binding_the_others_stay_and_it_alone_is_decided_again(team):
    team.add_nodes(*FOUR_SLOTS)
    lift = team.webhook.deny(team.name, BINDING, only="g-3")
    team.add(*builders.gang("g", 4))
    team.wait_refused("g-3", "not allowed here")
    team.wait_bound(*names("g", 3))
    lift()
    team.wait_bound(*names("g", 4))
    attempts = wait_until(lambda: [each for each in team.decisions() if each.node][4:])
    assert {(each.pod.name, each.gang.counted) for each in attempts} == {("g-3", 3)}


def test_no_binding_is_sent_until_every_members_volume_is_ready(team):
    claims = f"/api/v1/namespaces/{team.name}/persistentvolumeclaims"
    storage_class = {"provisioner": "example.com/csi", "volumeBindingMode": "WaitForFirstConsumer"}
    team.kube.create(
        "/apis/storage.k8s.io/v1/storageclasses", storage_class | {"metadata": {"name": team.name}}
    )
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "data"}, "spec": size | {"storageClassName": team.name}}
    team.kube.create(claims, claim)
    team.add_nodes(*FOUR_SLOTS)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    team.add(builders.member("g-2", "g", volumes=volumes), *builders.gang("g", 2, 3))
    selected = "volume.kubernetes.io/selected-node"

    def selected_node():
        return team.kube.get(f"{claims}/data")["metadata"].get("annotations", {}).get(selected)

    wait_until(selected_node)
    # A provisioner removes the annotation when it fails.
    team.kube.patch(f"{claims}/data", {"metadata": {"annotations": {selected: None}}})
    team.wait_refused("g-0", "Binding withdrawn: member g-2 of its gang cannot be bound")
    assert team.bound() == {}

    wait_until(selected_node)
    uid = team.kube.get(f"{claims}/data")["metadata"]["uid"]
    volume = {
        "accessModes": size["accessModes"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "example.com", "volumeHandle": team.name},
        "claimRef": {"namespace": team.name, "name": "data", "uid": uid},
        "storageClassName": team.name,
    }
    team.kube.create("/api/v1/persistentvolumes", {"metadata": {"name": team.name}, "spec": volume})
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    team.kube.patch(f"{claims}/data", {"metadata": done, "spec": {"volumeName": team.name}})
    team.wait_bound(*names("g", 3))


def test_all_of_it_replays(team):
    team.add_nodes(*FOUR_SLOTS)
    team.add(*builders.gang("g", 2))
    wait_until(team.decisions)
    summary = json.loads(team.ask("replay", "--since", "1h", "-o", "json").stdout.splitlines()[-1])
    assert summary["different"] == summary["not_replayed"] == 0 < summary["replayed"]
