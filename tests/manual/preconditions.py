"""What a page takes for granted, made true before its samples run."""

import json

from tests.rig import wait_until
from tests.rig.certificates import self_signed
from tests.strategies.rig import FakeProc

BUSY_NODE = "general-b2"


def prepare(page, terminal):
    wait_until(lambda: _has_decided(terminal.demo), 120, what="the demo's first decisions")
    if set_up := _BY_PAGE.get(page.name):
        set_up(terminal)


def _has_decided(demo, query=""):
    """Whether the pods that the manual names are in the history."""
    page = demo.get(f"/v1/decisions?limit=1000{query}") or {"items": []}
    seen = {(each["pod"]["name"].split("-")[0], each["bind"]) for each in page["items"]}
    return seen >= {
        ("web", "bound"),
        ("cache", "bound"),
        ("giant", None),
        ("search", None),
        ("pretrain", None),
    }


def _a_history_of_ten_seconds(terminal):
    wait_until(lambda: _has_decided(terminal.demo, "&until=10s"), poll_s=0.5)


def _the_usual_data_directory(terminal):
    folder = terminal.folder / ".local" / "share" / "berth"
    folder.mkdir(parents=True)
    (folder / "demo").symlink_to(terminal.demo.data_dir)


def _a_busy_node(terminal):
    """A placement is evaluated once, so the node's usage must be known before it."""

    def is_reported():
        objects = map(json.loads, terminal.output_of("berth snapshot -o json").splitlines())
        return ("NodeMetric", BUSY_NODE) in ((it["kind"], it["metadata"]["name"]) for it in objects)

    wait_until(is_reported, 60, what=f"the usage of {BUSY_NODE}")


def _the_tutorials_demo(terminal):
    _the_usual_data_directory(terminal)
    _a_busy_node(terminal)


def _the_tutorials_guest(terminal):
    """As in the tutorial, but in another namespace, which leaves the tutorial's history clean."""
    _a_busy_node(terminal)
    terminal.output_of("kubectl run guest --image nginx")
    terminal.callback(terminal.output_of, "kubectl delete pod guest")
    wait_until(lambda: "is Pending" in terminal.run("berth why guest")[1], 60, what="the guest")
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "guest"}}
    binding["target"] = {"kind": "Node", "name": BUSY_NODE}
    terminal.output_of(f"kubectl create -f {terminal.write('binding.json', json.dumps(binding))}")


def _the_charts_namespace(terminal):
    """The chart is only rendered, so `--create-namespace` makes none."""
    terminal.output_of("kubectl create namespace berth")


def _a_certificate(terminal):
    self_signed(terminal.folder)


def _a_node_that_runs_nginx(terminal):
    """The demo runs no containers, so a folder stands in for /proc."""
    pods = json.loads(terminal.output_of("kubectl get pods -n shop -l app=web -o json"))["items"]
    pod = next(pod for pod in pods if "nodeName" in pod["spec"])
    proc = FakeProc(terminal.folder / "proc")
    proc.start(4211, "nginx", pod["metadata"]["uid"])
    terminal.variables |= {"NODE": pod["spec"]["nodeName"], "BERTH_PROC": str(proc.path)}


_BY_PAGE = {
    "README.md": _the_tutorials_guest,
    "install.md": _the_charts_namespace,
    "replay.md": _a_history_of_ten_seconds,
    "security.md": _a_certificate,
    "strategies.md": _a_node_that_runs_nginx,
    "tutorial.md": _the_tutorials_demo,
}
