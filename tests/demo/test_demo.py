"""`berth up --demo`, used the way that it suggests."""

import json
import subprocess

import pytest

from tests.rig import wait_until
from tests.rig.up import Up


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Up(tmp_path_factory.mktemp("demo"), "--demo") as up:
        yield up


def shell(demo, command):
    """Run a command as in the second terminal."""
    script = f". {demo.data_dir}/env && {command}"
    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def listed(demo, what):
    return json.loads(shell(demo, f"kubectl get {what} -o json"))["items"]


def phases(demo, app):
    return [pod["status"]["phase"] for pod in listed(demo, f"pods -A -l app={app}")]


def test_it_says_where_things_are_and_shows_decisions(demo):
    for fact in (demo.url, demo.subscriber_url, f"{demo.data_dir}/kubeconfig", "are simulated"):
        assert fact in demo.output
    wait_until(lambda: "giant-model" in demo.output and "highmem-c1" in demo.output)


def test_only_the_giant_model_fits_nowhere(demo):
    def short_of_pods():
        deployments = listed(demo, "deployments -A")
        return [
            each["metadata"]["name"]
            for each in deployments
            if each["status"].get("readyReplicas") != each["spec"]["replicas"]
        ]

    wait_until(lambda: short_of_pods() == ["giant-model"])
    assert phases(demo, "giant-model") == ["Pending"]
    assert len(listed(demo, "nodes")) == len(listed(demo, "leases -n kube-node-lease")) == 12


def test_the_three_suggestions_work(demo):
    wait_until(lambda: "giant-model" in demo.output)
    lines = demo.output.partition(f". {demo.data_dir}/env\n")[2].splitlines()
    scale, history, query = lines[:3]
    shell(demo, scale)
    wait_until(lambda: phases(demo, "web") == ["Running"] * 12)
    assert "giant-model" in shell(demo, history)
    assert "highmem-c1" in shell(demo, query)


def test_kubelets_remove_deleted_pods(demo):
    wait_until(lambda: phases(demo, "ingress") == ["Running"] * 2)
    shell(demo, "kubectl -n shop delete deployment ingress")
    wait_until(lambda: phases(demo, "ingress") == [])


def test_jobs_finish(demo):
    wait_until(lambda: any(job["status"].get("succeeded") for job in listed(demo, "jobs -A")))
