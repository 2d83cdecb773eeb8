"""Steady churn through `berth up --demo`. Exits with 1 unless memory and the streams level off.

The first third of the run is warm-up. A series levels off if its peak in the last third is at most
its peak in the middle third plus 2% or 2 MiB for memory, or plus 25% for a stream, which rises and
falls between checkpoints. No service may restart, and the pods must have been bound.
"""

import asyncio
import base64
import itertools
import os
import sys
import tempfile
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

import click
import nats
import psutil
import yaml

from berth_cli.local.data_dir import DataDir
from tests.builders import pod
from tests.rig import RigClient, wait_until
from tests.rig.up import Up

_MIB = 2**20
_SAMPLE_SECONDS = 5
_PODS_ALIVE = 100
_BOUND_SHARE_MIN = 0.99
_STREAMS = {"BERTH_LOG_": "log stream", "BERTH_DECISIONS": "feed stream"}
_NAMESPACE = "/api/v1/namespaces/soak"


class Churn:
    """Every pod has a name, requests and a label of its own, so that nothing is reused."""

    def __init__(self, kube):
        self.deleted = self.were_bound = 0
        self._kube = kube
        self._numbers = itertools.count()
        self._alive = deque()
        kube.create("/api/v1/namespaces", {"metadata": {"name": "soak"}})
        wait_until(lambda: kube.list(f"{_NAMESPACE}/serviceaccounts"))

    def step(self):
        number = next(self._numbers)
        name, memory = f"soak-{number}", f"{1024 + number % 50_000}Ki"
        manifest = pod(name, "5m", memory, labels={"turn": name}, namespace="soak")
        self._kube.create(f"{_NAMESPACE}/pods", manifest)
        self._alive.append(name)
        if len(self._alive) > _PODS_ALIVE:
            gone = self._kube.delete(f"{_NAMESPACE}/pods/{self._alive.popleft()}", grace_s=1)
            self.deleted += 1
            self.were_bound += "nodeName" in gone["spec"]


class Samples:
    def __init__(self, up):
        self.bytes = defaultdict(list)
        self.pids = defaultdict(set)
        self._up = up
        password = (DataDir(up.data_dir).nats / "passwords/berth").read_text().strip()
        self._nats_url = up.subscriber_url.replace("//", f"//berth:{password}@")

    def take(self):
        for child in psutil.Process(self._up.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "berth_cli" in (command := child.cmdline()):
                    name = command[command.index("run") + 1]
                    family = [child, *child.children(recursive=True)]
                    self.bytes[name].append(sum(each.memory_info().rss for each in family))
                    self.pids[name].add(child.pid)
        streams = asyncio.run(self._streams())
        for prefix, name in _STREAMS.items():
            ours = [s for s in streams if s.config.name.startswith(prefix)]
            self.bytes[name].append(sum(stream.state.bytes for stream in ours))

    async def _streams(self):
        async with await nats.connect(self._nats_url) as connection:
            return await connection.jetstream(timeout=60).streams_info()


def peaks_by_third(series):
    size = len(series)
    return [max(series[size * n // 3 : size * (n + 1) // 3]) for n in range(3)]


def levels_off(name, series):
    _, middle, last = peaks_by_third(series)
    allowed = middle * 0.25 if name in _STREAMS.values() else max(middle * 0.02, 2 * _MIB)
    return last <= middle + allowed


def _client(up, folder):
    config = yaml.safe_load(DataDir(up.data_dir).kubeconfig.read_text())
    cluster, ca_file = config["clusters"][0]["cluster"], folder / "ca.crt"
    ca_file.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    return RigClient(cluster["server"], config["users"][0]["user"]["token"], ca_file)


def _soak(churn, samples, minutes, rate):
    began = time.monotonic()
    for tick in range(int(minutes * 60 / _SAMPLE_SECONDS)):
        for step in range(steps := rate * _SAMPLE_SECONDS):
            churn.step()
            due = began + (tick + (step + 1) / steps) * _SAMPLE_SECONDS
            time.sleep(max(0, due - time.monotonic()))
        samples.take()
        if tick * _SAMPLE_SECONDS % 60 == 0:
            sizes = (f"{name} {series[-1] / _MIB:.1f}" for name, series in samples.bytes.items())
            print(f"{tick * _SAMPLE_SECONDS // 60:3} min, MiB: {', '.join(sizes)}", file=sys.stderr)


def _report(churn, samples):
    """Whether it passed."""
    passed = churn.were_bound >= _BOUND_SHARE_MIN * churn.deleted > 0
    print(f"{churn.were_bound:,} of {churn.deleted:,} pods were bound before their deletion\n")
    print(f"{'Peak, MiB':20}{'first':>8}{'middle':>8}{'last':>8}")
    for name, series in samples.bytes.items():
        verdict = "level" if levels_off(name, series) else "GROWS"
        verdict = "RESTARTED" if len(samples.pids[name]) > 1 else verdict
        peaks = "".join(f"{peak / _MIB:8.1f}" for peak in peaks_by_third(series))
        print(f"{name:20}{peaks}  {verdict}")
        passed &= verdict == "level"
    return passed


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(1), default=30, show_default=True)
@click.option("--rate", type=click.IntRange(1), default=5, show_default=True, help="Pods a second.")
def main(minutes, rate):
    # At the default of a day, the feed would rightly grow for the whole run.
    os.environ["BERTH_FEED_MAX_AGE_SECONDS"] = "120"
    with tempfile.TemporaryDirectory() as scratch, Up(Path(scratch), "--demo") as up:
        churn, samples = Churn(_client(up, Path(scratch))), Samples(up)
        _soak(churn, samples, minutes, rate)
    sys.exit(not _report(churn, samples))


if __name__ == "__main__":
    main()
