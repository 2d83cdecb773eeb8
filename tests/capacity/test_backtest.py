"""`berth backtest` on exports whose recorded side `tests.bench.recording` wrote."""

import random
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from berth.config import load_config
from berth.events.types import Changed, Removed
from berth.history.backtest.answer import Backtest, Sample
from berth.model.pod import Owner
from tests.bench.recording import START, Run, record, write_export
from tests.builders import node, pod, read, spread
from tests.capacity.clusters import GPU, HELM, agents, for_pool, pooled
from tests.claims import builders as devices
from tests.gangs import builders as gangs
from tests.history.rig import config_text
from tests.numa import rig as numa
from tests.sources.rig import berth

TIGHT = Path(__file__).parents[2] / "examples" / "pack-tightly.yaml"
TWO = [node("a"), node("b")]


def job(name, arrives, cpu, seconds=None, kind="Job", **fields):
    made = read(pod(name, cpu, **fields))
    return Run(arrives, replace(made, controller=kind and Owner("v1", kind, name)), seconds)


@pytest.fixture
def history(tmp_path):
    def write(manifests, runs, seconds=1000, config=None, facts=()):
        batches = record(map(read, manifests), runs, seconds, load_config(config), facts)
        return write_export(tmp_path / "history.berth", batches, seconds)

    return write


def backtest(path, *flags):
    result = berth("backtest", "--from", path, "-o", "json", *flags)
    assert result.exit_code == 0, result.stderr
    *samples, summary = result.stdout.splitlines()
    assert len([msgspec.json.decode(each, type=Sample) for each in samples]) == 200
    return msgspec.json.decode(summary, type=Backtest)


def assert_within_tolerance(found):
    """As docs/capacity.md states it."""
    old, new = found.recorded, found.candidate
    for count in ("pods", "never_placed", "preemptions"):
        assert getattr(new, count) == pytest.approx(getattr(old, count), abs=max(1, old.pods / 100))
    for wait in ("wait_p50_seconds", "wait_p95_seconds"):
        assert getattr(new, wait) == pytest.approx(getattr(old, wait), abs=2, rel=0.05)
    assert new.nodes_in_use == pytest.approx(old.nodes_in_use, rel=0.05)
    assert new.allocation == pytest.approx(old.allocation, abs=1)


def busy_day(seed):
    dice = random.Random(seed)
    nodes = [pooled(f"web-{n}", "general", "abc"[n % 3], "8") for n in range(6)]
    nodes += [pooled(f"gpu-{n}", "gpu", "a", "16", extra={GPU: "4"}) for n in range(2)]
    runs = []
    for number in range(200):
        app = f"app-{number % 7}"
        fields = {"namespace": f"team-{number % 9}", "labels": {"app": app, **HELM}}
        fields |= dice.choice(
            [
                {},
                {"priority": 1000},
                {"kind": "ReplicaSet", "topologySpreadConstraints": [spread(app)]},
                {"extra": {GPU: str(dice.randint(1, 5))}, **for_pool("gpu")},
            ]
        )
        cpu, seconds = str(dice.randint(1, 5)), dice.uniform(20, 200)
        runs.append(job(f"pod-{number}", dice.uniform(1, 900), cpu, seconds, **fields))
    added = [(400, Changed(read(pooled("web-late", "general", "a", "8"))))]
    return [*nodes, *agents(nodes)[1:]], runs, 1000, None, added


@pytest.mark.parametrize("seed", range(3))
def test_the_recorded_configuration_gives_the_recorded_figures(history, seed):
    found = backtest(history(*busy_day(seed)))
    old = found.recorded
    assert min(old.preemptions, old.never_placed) > 0 and old.wait_p95_seconds > 10
    assert_within_tolerance(found)


def test_the_effects_add_up_and_the_same_input_gives_the_same_output(history):
    """Spread out, two small pods leave no node for the large one until one of them ends."""
    runs = [job("one", 1, "1", 500), job("two", 2, "1", 600), job("large", 101, "4", 100)]
    path = history(TWO, runs)
    found = backtest(path, "--config", TIGHT)
    old, new = found.recorded, found.candidate
    assert (round(old.wait_p95_seconds), round(new.wait_p95_seconds)) == (400, 0)
    assert (old.nodes_in_use, new.nodes_in_use) == pytest.approx((1.2, 0.701), abs=0.002)
    # The large pod runs earlier, and for as long.
    assert old.allocation["cpu"] == new.allocation["cpu"] == 18.75
    assert "they first did at 2026-01-01 00:00:02 UTC" in found.assumptions[0]
    assert backtest(path, "--config", TIGHT) == found


@pytest.mark.parametrize(("kind", "never_placed"), [("Job", 0), ("ReplicaSet", 1)])
def test_a_delayed_job_still_runs_but_a_replica_is_scaled_away(
    history, tmp_path, kind, never_placed
):
    runs = [job("one", 1, "1", 500), job("two", 2, "1", 600), job("large", 101, "4", 100, kind)]
    found = backtest(history(TWO, runs, config=TIGHT), "--config", _default(tmp_path))
    assert (found.recorded.never_placed, found.candidate.never_placed) == (0, never_placed)


def _default(folder):
    path = folder / "default.yaml"
    path.write_text(TIGHT.read_text().partition("    plugins:")[0])
    return path


def test_a_pod_that_never_ran_runs_until_it_was_deleted(history):
    runs = [job("one", 1, "1"), job("two", 2, "1"), job("large", 100, "4")]
    found = backtest(history(TWO, runs, facts=[(300, Removed("Pod", "large"))]), "--config", TIGHT)
    assert (found.recorded.never_placed, found.candidate.never_placed) == (1, 0)
    gained = found.candidate.allocation["cpu"] - found.recorded.allocation["cpu"]
    assert gained == pytest.approx(10, abs=0.02)
    assert "no known lifetime (1 here)" in found.assumptions[1]


def test_a_victim_of_the_candidate_alone_is_replaced(history, tmp_path):
    runs = [job("one", 1, "1"), job("two", 2, "1"), job("urgent", 100, "4", priority=9)]
    found = backtest(history(TWO, runs, config=TIGHT), "--config", _default(tmp_path))
    old, new = found.recorded, found.candidate
    assert (old.preemptions, new.preemptions, old.pods, new.pods) == (0, 1, 3, 4)
    assert (new.never_placed, round(new.wait_p95_seconds)) == (0, 30)


def test_a_pod_on_a_node_that_was_removed_as_empty_goes_elsewhere(history, tmp_path):
    nodes = [node("a", "8"), node("b", "4")]
    runs = [job("one", 1, "1"), job("two", 2, "1")]
    path = history(nodes, runs, config=TIGHT, facts=[(500, Removed("Node", "a"))])
    found = backtest(path, "--config", _default(tmp_path))
    assert found.recorded.pods == 2 < found.candidate.pods
    assert found.candidate.allocation["cpu"] == pytest.approx(
        found.recorded.allocation["cpu"], 0.01
    )
    assert "lost a node that was removed" in " ".join(found.assumptions)


def test_other_schedulers_pods_keep_their_recorded_fate(history):
    runs = [job("typo", 1, "1", schedulerName="breth"), job("pinned", 2, "1", nodeName="b")]
    found = backtest(history(TWO, runs), "--config", TIGHT)
    assert found.recorded == found.candidate and found.candidate.never_placed == 1
    assert "2 pods kept the recorded node" in " ".join(found.assumptions)


def test_a_gang_starts_whole_and_keeps_its_group_while_it_runs_late(history, tmp_path):
    """Spread out, the small pods leave room for one member only, until the first of them ends."""
    group, *members = gangs.gang("train", 2, cpu="4")
    runs = [job("one", 1, "1", 500), job("two", 2, "1", 600)]
    runs += [Run(100 + n / 2, read(each), 100) for n, each in enumerate(members)]
    gone = [(300, Removed("CoschedulingPodGroup", "default/train"))]
    path = history([*TWO, node("c"), group], runs, config=TIGHT, facts=gone)
    assert_within_tolerance(backtest(path))
    found = backtest(path, "--config", _default(tmp_path))
    assert (found.candidate.never_placed, round(found.candidate.wait_p95_seconds)) == (0, 401)
    assert found.candidate.waiting_pods == pytest.approx(0.8, abs=0.01)


def test_devices_follow_the_candidates_pods(history):
    """The recorded claims hold nothing, so only the backtest can keep two pods off one device."""
    cluster = [node("a"), devices.device_class(), devices.resource_slice("a", devices.gpus(1))]
    cluster += [devices.claim("one"), devices.claim("two")]
    runs = [job(name, 1, "1", 100, **devices.using(name)) for name in ("one", "two")]
    new = backtest(history(cluster, runs)).candidate
    assert (new.never_placed, round(new.wait_p95_seconds)) == (0, 100)
    assert new.allocation[devices.DRIVER] == pytest.approx(20, abs=0.1)


def test_numa_zones_are_predicted_once_the_recorded_report_is_untrue(history):
    """The record spreads two pods, and then reports each node's first zone as taken."""
    cluster = [node(name, "16", "64Gi") for name in "ab"] + [
        numa.report(8, 8, name=n) for n in "ab"
    ]
    runs = [Run(10 * n, read(numa.pinned(f"p{n}", 8))) for n in (1, 2, 30, 31)]
    reports = [(30, Changed(read(numa.report(0, 8, name=name)))) for name in "ab"]
    found = backtest(history(cluster, runs, facts=reports), "--config", TIGHT)
    assert (found.candidate.never_placed, round(found.candidate.wait_p95_seconds)) == (0, 0)
    assert "NUMA zones are predicted on 2 nodes" in " ".join(found.assumptions)


def test_a_range_begins_with_the_pods_that_ran_or_waited_then(history):
    runs = [
        job("one", 1, "3", 500),
        job("two", 2, "3"),
        job("waits", 3, "3"),
        job("late", 700, "1"),
    ]
    since, until = ((START + timedelta(seconds=each)).isoformat() for each in (401, 601))
    found = backtest(history(TWO, runs), "--since", since, "--until", until)
    assert (found.recorded.pods, round(found.recorded.wait_p50_seconds)) == (1, 100)
    assert found.recorded == found.candidate


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "2027-01-01"], "2027-01-01T00:00:00.000Z is outside the history"),
        (["--until", "2025-01-01"], "is outside the history, which runs from 2026-01-01"),
        (["--until", "2026-01-01"], "Berth recorded no time"),
        (["--html", "/no/such/page.html"], "there is no folder /no/such"),
    ],
)
def test_bad_input_is_named(history, flags, message):
    result = berth("backtest", "--from", history(TWO, []), *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_it_warns_that_turning_preemption_off_only_looks_free(history, tmp_path):
    runs = [job("low", 1, "4"), job("high", 100, "4", priority=1000)]
    path, config = history([node("a")], runs), tmp_path / "off.yaml"
    config.write_text(
        config_text(profiles=[{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}])
    )
    assert backtest(path).ended_unpreempted == 0
    assert backtest(path, "--config", config).ended_unpreempted == 1
    assert "That is too good" in berth("backtest", "--from", path, "--config", config).stdout
