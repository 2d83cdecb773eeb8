"""Times strategy-agent's polls over HTTP: python -m tests.bench.strategies

The agent is a process of its own, beside a real API server. Its /proc is a generated folder. With
--real, the folder's entries are real processes: `comm` and `stat` link to the kernel's files. Only
`cgroup` stays generated, since joining a pod's cgroup takes a kubelet, so the cost of reading the
kernel's is timed apart, by a scan of /proc itself.
"""

import argparse
import http.client
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from berth_strategy_agent.processes import scan
from tests.builders import PODS, pod
from tests.rig import ApiServer
from tests.rig.services import Service
from tests.strategies.gthulhu import Gthulhu060
from tests.strategies.rig import STRATEGIES, FakeProc, strategy, systemd_path, v1

APPS = 10
COMMANDS = ("nginx", "worker", "java", "python3", "sidecar")
SCANS, POLLS = 30, 2000


def fill(proc, uids, pids, cgroup_v1):
    for number, pid in enumerate(pids):
        turn, index = divmod(number, len(uids))
        path = systemd_path(uids[index], f"{index:060x}{turn % 3:04x}")
        proc.start(
            pid, COMMANDS[turn % len(COMMANDS)], cgroup=v1(path) if cgroup_v1 else f"0::{path}\n"
        )


def sleepers(count, stack):
    """Each waits on one pipe, so all end when this process closes it, or dies."""
    script = f"exec 3<&0; for _ in $(seq {count}); do read -r _ <&3 & echo $!; done; wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    shell = stack.enter_context(subprocess.Popen(["sh", "-c", script], **pipes))
    return [int(shell.stdout.readline()) for _ in range(count)]


def link_to_kernel(proc, pids):
    for pid in pids:
        for name in ("comm", "stat"):
            (link := proc.path / str(pid) / name).unlink()
            link.symlink_to(f"/proc/{pid}/{name}")


def measure(client, agent, strategies):
    connection = http.client.HTTPConnection("127.0.0.1", agent.port)
    process = psutil.Process(agent.process.pid)

    def cpu_seconds():
        return sum(process.cpu_times()[:2])

    def poll(hit):
        if hit == "false":
            assert client.call("POST", STRATEGIES, {"strategies": strategies})[0] == 200
        cpu_before, started = cpu_seconds(), time.perf_counter()
        connection.request("GET", STRATEGIES, headers={"Authorization": f"Bearer {client.token}"})
        response = connection.getresponse()
        body = response.read()
        seconds = time.perf_counter() - started
        assert response.getheader("X-Cache-Hit") == hit, body
        return seconds, cpu_seconds() - cpu_before, body

    *_, body = poll("false")
    print(f"an answer has {len(json.loads(body)['scheduling'])} entries, {len(body)} bytes")
    for what, hit, count in (
        ("full scan and poll", "false", SCANS),
        ("cached poll", "true", POLLS),
    ):
        seconds, cpu = zip(*(poll(hit)[:2] for _ in range(count)), strict=True)
        report(what, seconds)
        print(f"  the agent's CPU time: {statistics.mean(cpu) * 1000:.2f} ms each")


def report(what, seconds):
    median, slowest = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    print(f"{what}: median {median * 1000:.2f} ms, 95th percentile {slowest * 1000:.2f} ms")


def kernel_scan_seconds():
    started = time.perf_counter()
    scan(Path("/proc"))
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=110)
    parser.add_argument("--processes", type=int, default=5000)
    parser.add_argument("--cgroup-v1", action="store_true")
    parser.add_argument("--real", action="store_true")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(ApiServer(folder))
        manifests = (
            pod(f"p{number}", labels={"app": f"a{number % APPS}"}, nodeName="n1")
            for number in range(given.pods)
        )
        uids = [each["metadata"]["uid"] for each in server.client.create_many(PODS, manifests)]
        count, proc = given.processes, FakeProc(folder / "proc")
        pids = sleepers(count, stack) if given.real else range(1000, 1000 + count)
        fill(proc, uids, pids, given.cgroup_v1)
        if given.real:
            link_to_kernel(proc, pids)
        settings = {
            "kubeconfig": server.kubeconfig,
            "data_dir": folder / "agent",
            "proc": proc.path,
        }
        agent = stack.enter_context(Service("strategy-agent", folder, node_name="n1", **settings))
        agent.wait_ready()
        print(f"{given.pods} pods, {count} processes, {APPS} strategies")
        client = Gthulhu060(agent.port, folder / "agent" / "public-key.pem")
        measure(client, agent, [strategy("^[a-z]+", app=f"a{app}") for app in range(APPS)])
        if given.real:
            report("the kernel's cgroup files alone", [kernel_scan_seconds() for _ in range(SCANS)])


if __name__ == "__main__":
    main()
