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
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import click
import psycopg

from berth_cli.local import programs
from berth_cli.local.nats_server import USERS
from tests.builders import HOSTNAME, container, pod
from tests.recorder.rig import berth, sql
from tests.releases.release import FOLDER, PASSWORD, UNRECORDED, Release, database_url_of, history
from tests.rig import wait_until
from tests.rig.services import Service
from tests.rig.up import Up
from tests.volumes.storage_builders import claim, local_volume, storage_class, user

_WAIT_S = 120
_NODE = "general-a1"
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
    """What happens in the cluster besides the demo's own pods, VMs, zones and usage."""

    def __init__(self, cluster, database_url):
        self._cluster, self._database_url = cluster, database_url

    def play(self):
        for kind in _KINDS:
            self._wait_for(f"events WHERE event #>> '{{object,kind}}' = '{kind}'")
        self._wait_for("decisions WHERE outcome = 'unschedulable'")
        self._claim_a_volume()
        self._bring_on_a_checkpoint()
        self._preempt()
        self._place_for_another_scheduler()

    def _claim_a_volume(self):
        storage = (storage_class("local"), local_volume("disk", _NODE), claim("data"))
        self._cluster.create(*storage, user("database", "data"))
        self._wait_for("decisions WHERE pod = 'database' AND bind = 'bound'")

    def _bring_on_a_checkpoint(self):
        rounds = itertools.count()

        def relabelled_until_one():
            self._cluster.kubectl("label", "nodes", "--all", "--overwrite", f"round={next(rounds)}")
            return self._has("batches WHERE checkpoint")

        wait_until(relabelled_until_one, _WAIT_S, "a checkpoint")

    def _preempt(self):
        port = container(ports=[{"containerPort": 9000, "hostPort": 9000}])
        same_place = {"containers": [port], "nodeSelector": {HOSTNAME: _NODE}}
        priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
        self._cluster.create(priority | {"metadata": {"name": "high"}}, pod("victim", **same_place))
        self._wait_for("pods WHERE name = 'victim' AND phase = 'Running'")
        self._cluster.create(pod("urgent", priorityClassName="high", **same_place))
        self._wait_for("decisions WHERE pod = 'urgent' AND bind = 'bound'")

    def _place_for_another_scheduler(self):
        self._cluster.create(pod("foreign", "100m", schedulerName="other"))
        self._wait_for("pods WHERE name = 'foreign'")
        binding = {"metadata": {"name": "foreign"}, "target": {"name": _NODE}}
        self._cluster.create({"apiVersion": "v1", "kind": "Binding", **binding})
        self._wait_for("decisions WHERE pod = 'foreign' AND outcome = 'observed'")

    def _has(self, rows):
        return sql(self._database_url, f"SELECT EXISTS (SELECT FROM {rows})")[0][0]

    def _wait_for(self, rows):
        wait_until(lambda: self._has(rows), _WAIT_S, rows)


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
    lines = ",\n".join(map(json.dumps, history(up.url)))
    release.decisions_file.write_text(f"[\n{lines}\n]\n")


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
