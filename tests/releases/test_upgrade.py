"""A running 0.1.0 is upgraded while pods wait, one of them for its victim to leave.

No kubelet runs here, so a victim stays until the test removes it.
"""

import asyncio
import json
import urllib.request
from collections import Counter
from importlib.metadata import version

import pytest

from berth.store.database import Database
from berth.store.migrate import migrate
from berth.store.schema import PARTITIONED
from tests.audit import devices_of, overfilled_nodes
from tests.builders import NODES, PODS, node, pod
from tests.claims import builders as devices
from tests.e2e.cluster_views import node_of, wait_bound, wait_refused
from tests.gangs.builders import gang
from tests.history.rig import replayed
from tests.recorder.rig import sql
from tests.releases.old_programs import OldPrograms
from tests.releases.release import history
from tests.releases.two_versions import ORDER, TwoVersions
from tests.rig import wait_until

WAITING = [f"waiting-{number}" for number in range(4)]

_MIGRATE = """
import asyncio, sys
from berth.store.database import Database
from berth.store.migrate import migrate
async def main():
    async with Database(sys.argv[1]) as database:
        await migrate(database)
asyncio.run(main())
"""
# 0.1.0 checks the schema only as it connects, so it goes on with the connections that it has.
_ROTATE_AFTER_A_STANDBY_MIGRATES = """
import asyncio, datetime, json, os, subprocess, sys
from sqlalchemy import text
from berth.store.database import Database
from berth.store.migrate import migrate
from berth.store.retention import end_era
url, standby = json.load(sys.stdin)
del os.environ["PYTHONPATH"]
async def main():
    async with Database(url) as database:
        await migrate(database)
        subprocess.run([sys.executable, "-c", standby, url], check=True)
        committed = "UPDATE progress SET time = now(), era_began = now() RETURNING era"
        await database.rows(text(committed))
        print(json.dumps(await end_era(database, datetime.timedelta())))
asyncio.run(main())
"""


def add_node(kube, name, pool, cpu):
    kube.create(NODES, node(name, cpu, labels={"pool": pool}))


def add_pod(kube, name, pool="spare", **spec):
    kube.create(PODS, pod(name, "1", nodeSelector={"pool": pool}, **spec))


def has(system, rows):
    return sql(system.database_url, f"SELECT EXISTS (SELECT FROM {rows})")[0][0]


def wait_stored(system, rows):
    wait_until(lambda: has(system, rows), what=rows)


def version_at(url):
    with urllib.request.urlopen(f"{url}/v1/system", timeout=60) as answer:
        return json.load(answer)["version"]


@pytest.fixture(scope="module")
def old_programs(tmp_path_factory):
    return OldPrograms(tmp_path_factory.mktemp("0.1.0"))


@pytest.fixture
def system(tmp_path, old_programs, api_server, kube, nats_server, database_url):
    """0.1.0 at work. `before` is its history, and `began` the resourceVersion before any pod."""
    urgent = {"metadata": {"name": "urgent"}, "value": 1000}
    kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
    for pool, cpu in (("spare", "32"), ("full", "2"), ("contested", "1")):
        add_node(kube, pool, pool, cpu)
    kube.create(devices.CLASSES, devices.device_class())
    kube.create(devices.SLICES, devices.resource_slice("spare", devices.gpus(1)))
    kube.create(devices.claims_in(), devices.claim("trainer"))
    with TwoVersions(tmp_path, old_programs, api_server, nats_server, database_url) as system:
        system.began = kube.get(PODS)["metadata"]["resourceVersion"]
        system.start(system.old.values())
        assert version_at(system.old_url) == "0.1.0"
        for name, pool in (("first", "full"), ("second", "full"), ("victim", "contested")):
            add_pod(kube, name, pool)
            wait_bound(kube, name)
        for name in WAITING:
            add_pod(kube, name, "full")
        add_pod(kube, "bystander", "contested")
        kube.create(PODS, devices.user("trainer"))  # 0.1.0 cannot evaluate its claim.
        for name in (*WAITING, "bystander", "trainer"):
            wait_refused(kube, name)
        add_pod(kube, "preemptor", "contested", priorityClassName="urgent")
        wait_until(lambda: kube.get(f"{PODS}/preemptor")["status"].get("nominatedNodeName"))
        wait_stored(system, "evictions WHERE pod = 'victim'")
        wait_stored(system, "decisions WHERE bind = 'bound' OFFSET 2")
        system.before = history(system.old_url)
        assert sql(database_url, "SELECT * FROM alembic_version") == [("0001",)]
        yield system


def test_service_by_service_none_fails(system, kube):
    system.apply_new_roles()
    for name in ORDER:
        assert system.stop_old(name) == 0, system.old[name].log_file.read_text()
        add_pod(kube, f"without-{name}")
        if name == "binder":  # So this version binds what 0.1.0 decided.
            wait_stored(system, "decisions WHERE pod = 'without-binder' AND bind = 'pending'")
        system.start([system.new[name]])
        wait_bound(kube, f"without-{name}")
        if name != "node-watcher":
            assert node_of(kube, "trainer") is None
    check_it_carries_on(system, kube)


def test_all_at_once_the_old_services_exit_and_nothing_is_lost(system, kube):
    """As in `helm upgrade`, where it happens that the new node-watcher is the first to lead.

    The roles come late here, so that no object of a new kind stops the old core by chance before
    it misreads the pod that has a claim.
    """
    system.start([system.new[name] for name in ORDER if name != "api"])
    add_pod(kube, "beside-standbys")
    system.stop_old("node-watcher")
    add_pod(kube, "without-node-watcher")
    for name in ("scheduling-core", "binder", "recorder", "metrics-collector"):
        assert system.old[name].process.wait(60) != 0
    for name in ("scheduling-core", "binder"):
        assert "Did a newer version of Berth write it?" in system.old[name].log_file.read_text()
    assert node_of(kube, "trainer") is None
    system.apply_new_roles()
    for name in ("topology-updater", "api"):
        system.stop_old(name)
    system.start([system.new["api"]])
    check_it_carries_on(system, kube)


def test_partitions_that_the_old_recorder_began_after_the_migration_are_completed(
    old_programs, database_url
):
    """Without its partition, a table would refuse every row, and nothing would expire again."""

    async def take_over():
        async with Database(database_url) as database:
            await migrate(database)

    assert old_programs.python(_ROTATE_AFTER_A_STANDBY_MIGRATES, [database_url, _MIGRATE]) is True
    asyncio.run(take_over())
    attached = sql(database_url, "SELECT inhrelid::regclass::text FROM pg_inherits")
    assert {(f"{table.name}_{era}",) for table in PARTITIONED for era in (1, 2)} <= set(attached)


def check_it_carries_on(system, kube):
    assert version_at(system.new_url) == version("kube-berth")
    check_new_pods_are_bound(kube)
    check_waiting_pods_get_the_room(kube)
    check_no_node_was_ever_overfilled(kube, system.began)
    check_the_history(system, kube)
    for service in system.new.values():
        service.wait_ready()


def check_new_pods_are_bound(kube):
    add_pod(kube, "after")
    kube.create_many(PODS, gang("gang", 2, form="koordinator", nodeSelector={"pool": "spare"}))
    for name in ("after", "gang-0", "gang-1", "trainer"):
        assert wait_bound(kube, name) == "spare"
    claim = kube.get(f"{devices.claims_in()}/trainer")
    assert devices_of(claim) == [(devices.DRIVER, "spare", "gpu-0")]


def check_waiting_pods_get_the_room(kube):
    def placed():
        return Counter(node_of(kube, name) for name in WAITING)

    assert (placed(), node_of(kube, "preemptor")) == ({None: 4}, None)
    assert kube.get(f"{PODS}/preemptor")["status"]["nominatedNodeName"] == "contested"
    kube.delete(f"{PODS}/victim")
    assert wait_bound(kube, "preemptor") == "contested"
    add_node(kube, "contested-too", "contested", "1")
    assert wait_bound(kube, "bystander") == "contested-too"
    kube.delete(f"{PODS}/first")
    add_node(kube, "added", "full", "2")
    wait_until(lambda: placed() == {"full": 1, "added": 2, None: 1}, what="three of four to fit")


def check_no_node_was_ever_overfilled(kube, began):
    nodes, pods = kube.list(NODES), {}
    for change in kube.changes(PODS, began):
        name = change["object"]["metadata"]["name"]
        pods[name] = change["object"]
        if change["type"] == "DELETED":
            del pods[name]
        assert overfilled_nodes(nodes, pods.values()) == []
    assert pods.keys() == {each["metadata"]["name"] for each in kube.list(PODS)}
    [left] = [name for name, each in pods.items() if "nodeName" not in each["spec"]]
    assert left in WAITING


def check_the_history(system, kube):
    bound = {each["metadata"]["name"]: each for each in kube.list(PODS)}
    bound = {name: each for name, each in bound.items() if "nodeName" in each["spec"]}
    gone = ["first", "victim"]
    wait_stored(system, f"decisions WHERE bind = 'bound' OFFSET {len(bound) + len(gone) - 1}")
    decisions = history(system.new_url)

    placements = [each for each in decisions if each["outcome"] == "scheduled"]
    assert sorted(each["pod"]["name"] for each in placements) == sorted([*bound, *gone])
    assert {each["bind"] for each in placements} == {"bound"}
    for each in placements:
        if found := bound.get(each["pod"]["name"]):
            stamp = found["metadata"]["annotations"]["berth.dev/decision"]
            assert (stamp, found["spec"]["nodeName"]) == (each["id"], each["node"])
    victims = [victim["name"] for each in decisions for victim in each.get("victims", ())]
    assert victims == ["victim"]

    assert decisions[-len(system.before) :] == system.before
    for lost in ("gaps", "set_aside", "logs OFFSET 1"):
        assert not has(system, lost)
    assert has(system, "waits WHERE pod = 'bystander' AND ended = 'placed'")

    # The configuration that a version logs names its features, so the hash tells the two apart.
    hashes = "SELECT DISTINCT config_hash FROM decisions WHERE outcome = 'scheduled'"
    assert len(sql(system.database_url, hashes)) == 2
    status, findings, summary = replayed("--server", system.new_url)
    assert (status, summary["different"], summary["not_replayed"]) == (0, 0, 0), findings
    assert {each["type"] for each in findings} == {"unwatched"}  # While node-watcher was replaced.
    assert summary["replayed"] >= len(decisions)
