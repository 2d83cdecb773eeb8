"""Keeps a data directory, a dump and an export of this version, for every later one to open.

`berth up` schedules for the demo's cluster, which runs beside it so that the data directory holds
neither etcd nor a certificate. It takes about a minute.
"""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import click
import psycopg

from berth_cli.local import programs
from berth_cli.local.nats_server import USERS
from berth_demo_nodes.fleet import RACK
from tests.builders import HOSTNAME, container, pod
from tests.gangs.builders import gang
from tests.recorder.rig import berth, sql
from tests.releases.release import FOLDER, PASSWORD, UNRECORDED, Release, database_url_of, history
from tests.rig import wait_until
from tests.rig.services import Service
from tests.rig.up import Up
from tests.volumes.storage_builders import claim, local_volume, storage_class, user

_WAIT_S = 120
_NODE = "general-a1"
_HOLD = "example.com/hold"
# The smallest log, in which a checkpoint falls due soonest.
_LOG_BYTES = 2**20
_KINDS = ("NodeMetric", "NodeResourceTopology", "VirtualMachineInstance")


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def kubectl(self, *arguments, stdin=None):
        command = [programs.find("kubectl"), "--kubeconfig", self.kubeconfig, *arguments]
        options = {"input": stdin, "stdout": subprocess.PIPE, "text": True, "check": True}
        return subprocess.run(command, **options).stdout

    def create(self, *items):
        manifest = {"apiVersion": "v1", "kind": "List", "items": items}
        self.kubectl("create", "-f", "-", stdin=json.dumps(manifest))


class Scenes:
    """What happens in the cluster besides the demo's pods, gangs, claims, VMs, zones and usage."""

    def __init__(self, cluster, database_url):
        self._cluster, self._database_url = cluster, database_url

    def play(self):
        for kind in _KINDS:
            self._wait_for(f"events WHERE event #>> '{{object,kind}}' = '{kind}'")
        self._wait_for("decisions WHERE outcome = 'unschedulable'")
        self._wait_for_the_demos_gangs_and_claims()
        self._claim_a_volume()
        self._wait_for_another_scheduler()
        with self._gang_that_preempts():
            self._bring_on_a_checkpoint()
        self._preempt()
        self._place_for_another_scheduler()

    def _wait_for_the_demos_gangs_and_claims(self):
        self._wait_for("gang_attempts WHERE gang = 'finetune' AND diagnosis IS NULL")
        self._wait_for("waits WHERE pod LIKE 'pretrain-%' AND diagnosis = 'gang-does-not-fit'")
        self._wait_for("decisions WHERE pod LIKE 'embedder-%' AND bind = 'bound'")
        self._wait_for("waits WHERE pod LIKE 'summarizer-%' AND diagnosis IS NOT NULL")

    def _wait_for_another_scheduler(self):
        """`foreign` is placed later. `foreign-giant` waits for good."""
        message = "0/12 nodes are available: 12 Insufficient cpu."
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = json.dumps({"status": {"conditions": [refusal | {"message": message}]}})
        for name, cpu in (("foreign", "100m"), ("foreign-giant", "100")):
            self._cluster.create(pod(name, cpu, schedulerName="other"))
            self._cluster.kubectl("patch", "pod", name, "--subresource=status", "-p", status)
        self._wait_for("waits WHERE pod = 'foreign'")
        self._wait_for("waits WHERE pod = 'foreign-giant' AND diagnosis = 'too-large'")

    @contextmanager
    def _gang_that_preempts(self):
        """Within the block it is nominated, and a finalizer keeps its victims from leaving.

        They are a gang too, with a member on each of a rack's two nodes.
        """
        port = container(ports=[{"containerPort": 9001, "hostPort": 9001}])
        same_places = {"containers": [port], "nodeSelector": {RACK: "a1"}}
        group, *victims = gang("sweep", 2, **same_places)
        for victim in victims:
            victim["metadata"]["finalizers"] = [_HOLD]
        self._cluster.create(_priority_class("raised", 500), group, *victims)
        self._wait_for("pods WHERE name LIKE 'sweep-%' AND phase = 'Running' OFFSET 1")
        self._cluster.create(*gang("deadline", 2, priorityClassName="raised", **same_places))
        self._wait_for("preemptions WHERE preemptor LIKE 'deadline-%' OFFSET 1")
        yield
        let_go = json.dumps({"metadata": {"finalizers": None}})
        self._cluster.kubectl("patch", "pod", "sweep-0", "sweep-1", "--type=merge", "-p", let_go)
        self._wait_for("decisions WHERE pod LIKE 'deadline-%' AND bind = 'bound' OFFSET 1")

    def _claim_a_volume(self):
        storage = (storage_class("local"), local_volume("disk", _NODE), claim("data"))
        self._cluster.create(*storage, user("database", "data"))
        self._wait_for("decisions WHERE pod = 'database' AND bind = 'bound'")

    def _bring_on_a_checkpoint(self):
        rounds = itertools.count()
        [(earlier,)] = sql(self._database_url, "SELECT count(*) FROM batches WHERE checkpoint")

        def relabelled_until_one():
            self._cluster.kubectl("label", "nodes", "--all", "--overwrite", f"round={next(rounds)}")
            return self._has(f"batches WHERE checkpoint OFFSET {earlier}")

        wait_until(relabelled_until_one, _WAIT_S, "a checkpoint")

    def _preempt(self):
        port = container(ports=[{"containerPort": 9000, "hostPort": 9000}])
        same_place = {"containers": [port], "nodeSelector": {HOSTNAME: _NODE}}
        self._cluster.create(_priority_class("high", 1000), pod("victim", **same_place))
        self._wait_for("pods WHERE name = 'victim' AND phase = 'Running'")
        self._cluster.create(pod("urgent", priorityClassName="high", **same_place))
        self._wait_for("decisions WHERE pod = 'urgent' AND bind = 'bound'")

    def _place_for_another_scheduler(self):
        binding = {"metadata": {"name": "foreign"}, "target": {"name": _NODE}}
        self._cluster.create({"apiVersion": "v1", "kind": "Binding", **binding})
        self._wait_for("decisions WHERE pod = 'foreign' AND outcome = 'observed'")
        self._wait_for("waits WHERE pod = 'foreign' AND ended = 'placed'")

    def _has(self, rows):
        return sql(self._database_url, f"SELECT EXISTS (SELECT FROM {rows})")[0][0]

    def _wait_for(self, rows):
        wait_until(lambda: self._has(rows), _WAIT_S, rows)


def _priority_class(name, value):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": name}, "value": value}


def _give_plain_passwords(data_dir):
    """`berth up` keeps those that it finds, and random ones would look like secrets."""
    (data_dir / "nats/passwords").mkdir(parents=True)
    (data_dir / "postgres").mkdir()
    (data_dir / "berth.lock").touch()
    for name in ("postgres/password", *(f"nats/passwords/{each}" for each in USERS)):
        (data_dir / name).write_text(PASSWORD)


def _hold_the_recorder(connection):
    """The history stands still while this connection's transaction lasts."""

    def held_with_no_bind_pending():
        connection.rollback()
        connection.execute("SELECT FROM progress FOR UPDATE")
        return not connection.execute("SELECT id FROM decisions WHERE bind = 'pending'").fetchall()

    wait_until(held_with_no_bind_pending, _WAIT_S, "every bind to finish")


def _keep_history(release, up, database_url):
    dump = [programs.find("pg_dump"), "--format=custom", f"--file={release.dump}", database_url]
    subprocess.run(dump, check=True)
    _run("export", release.export, "--server", up.url)
    for path, flags in ((release.decisions_file, ()), (release.waits_file, ("--waits",))):
        lines = ",\n".join(map(json.dumps, history(up.url, *flags)))
        path.write_text(f"[\n{lines}\n]\n")


def _run(*arguments):
    result = berth(*map(str, arguments))
    assert result.returncode == 0, result.stderr


def _write(release, scratch):
    cluster = Cluster(scratch / "kubeconfig")
    settings = {"kubeconfig": cluster.kubeconfig}
    up = Up(scratch, "--kubeconfig", cluster.kubeconfig, "--tsc-labels", "write")
    _give_plain_passwords(up.data_dir)
    with ExitStack() as stack:
        control_plane = Service("demo-cluster", scratch, data_dir=scratch / "demo", **settings)
        stack.enter_context(control_plane).wait_ready()
        kubelets = stack.enter_context(Service("demo-nodes", scratch, **settings))
        stack.enter_context(up)
        database_url = database_url_of(up.data_dir)
        _run("feed", "add", "audit", "--server", up.url)
        Scenes(cluster, database_url).play()
        kubelets.kill()
        connection = psycopg.connect(database_url)
        stack.callback(connection.close)
        _hold_the_recorder(connection)
        _keep_history(release, up, database_url)
        cluster.create(pod(UNRECORDED, "100m"))
        placed = ("get", "pod", UNRECORDED, "-o", "jsonpath={.spec.nodeName}")
        wait_until(lambda: cluster.kubectl(*placed), _WAIT_S, "the last pod to be bound")
        assert up.stop() == 0, up.output
    release.pack_data_dir(up.data_dir)


@click.command(help=__doc__)
@click.option("--replace", is_flag=True, help="Write it again. Never once it is released.")
def main(replace):
    kept = FOLDER / version("kube-berth")
    if kept.exists() and not replace:
        raise click.ClickException(f"{kept} exists; raise the version, or see --replace")
    os.environ["BERTH_LOG_MAX_BYTES"] = str(_LOG_BYTES)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Release(Path(scratch, "release"))
        draft.folder.mkdir()
        _write(draft, Path(scratch))
        shutil.copytree(draft.folder, kept, dirs_exist_ok=True)
    for path in sorted(kept.iterdir()):
        print(f"{path.stat().st_size:>10,} {path}")


if __name__ == "__main__":
    main()
