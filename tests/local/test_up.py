import signal
import stat

import psutil

from berth_cli.local.nats_server import USERS
from tests.rig import wait_until
from tests.rig.up import Up

PODS = "/api/v1/namespaces/default/pods"
NODE = {
    "metadata": {"name": "n1"},
    "status": {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}},
}


def place(up, kube, name):
    """Create a pod, and wait until the history says that it is bound. Gives all that are."""
    spec = {"schedulerName": "berth", "containers": [{"name": "main", "image": "any"}]}
    kube.create(PODS, {"metadata": {"name": name}, "spec": spec})
    bound = wait_until(lambda: name in (names := bound_in_history(up)) and names, what=name)
    assert kube.get(f"{PODS}/{name}")["spec"]["nodeName"] == "n1"
    return bound


def bound_in_history(up):
    decisions = (up.get("/v1/decisions") or {"items": []})["items"]
    return sorted(each["pod"]["name"] for each in decisions if each.get("bind") == "bound")


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def test_children_that_die_are_restarted(tmp_path, api_server, kube):
    kube.create("/api/v1/nodes", NODE)
    with Up(tmp_path, "--kubeconfig", api_server.kubeconfig) as up:
        place(up, kube, "before")
        for name in ("binder", "nats-server", "postgres"):
            up.child(name).kill()
        assert place(up, kube, "after") == ["after", "before"]
        for name in ("binder", "nats", "postgres"):
            assert f"{name} was killed by signal 9; restarting it" in up.output
        wait_until(lambda: "after" in up.output, what="the decision to be shown")


def test_however_it_ends_nothing_is_left_and_the_next_run_carries_on(tmp_path, api_server, kube):
    kube.create("/api/v1/nodes", NODE)
    up = Up(tmp_path, "--kubeconfig", api_server.kubeconfig)
    placed = []
    for ending in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        with up:
            placed.append(ending.name.lower())
            assert place(up, kube, placed[-1]) == placed
            children, processes = psutil.Process(up.process.pid).children(), up.descendants()
            check_secrets_are_private(up)
            status = up.stop(ending)
        if ending != signal.SIGKILL:
            assert (status, alive(children)) == (0, [])
        wait_until(lambda processes=processes: not alive(processes), what="the rest to end")
        assert "Traceback" not in up.output


def check_secrets_are_private(up):
    children = psutil.Process(up.process.pid).children()
    command_lines = " ".join(word for child in children for word in child.cmdline())
    assert "nats-server" in command_lines
    files = [*(up.data_dir / "nats/passwords").iterdir(), up.data_dir / "postgres/password"]
    assert len({file.read_text() for file in files}) == len(USERS) + 1
    for file in files:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert file.read_text() not in command_lines + up.output
