"""The engine and the queue together. Most cases are faults that other schedulers have had."""

from datetime import timedelta

import pytest

from berth.engine.engine import Engine
from berth.engine.state.changes import Change
from berth.events.types import (
    LOG_START,
    BindFinished,
    Changed,
    EvictionFinished,
    Listing,
    Removed,
    Synced,
)
from berth.scheduling.scheduler import UNBOUND_DECISIONS_MAX, Scheduler
from berth_scheduling_core.leader import DecisionIds
from tests.builders import HOSTNAME, NOW, engine_with, node, pod, pod_term, read, required


def scheduler_with(*manifests):
    return Scheduler(engine_with(*manifests), DecisionIds())


def run(scheduler, now):
    """The new decisions, by pod name."""
    scheduler.queue.wake_overdue(now)
    decisions = {}
    while uid := scheduler.next_pod(now):
        for decided in scheduler.try_pod(uid, LOG_START, now):
            decisions[decided.decision.pod.uid] = decided.decision
        scheduler.account(uid, 0, now)
    return decisions


def nodes(decisions):
    return {name: decision.node for name, decision in decisions.items()}


def finish(scheduler, decision, result):
    scheduler.fold(BindFinished(decision.id, decision.pod.uid, NOW, result), 0)


def test_a_reservation_outlasts_any_wait_for_the_watch():
    scheduler = scheduler_with(node("n"), pod("a", "3"), pod("b", "3"))
    first = run(scheduler, 0)
    assert nodes(first) == {"a": "n", "b": None}
    finish(scheduler, first["a"], "bound")
    assert run(scheduler, 10**6) == {}
    scheduler.fold(Removed("Pod", "a"), 10**6)
    assert nodes(run(scheduler, 10**6 + 1)) == {"b": "n"}


def test_neither_a_pods_status_nor_a_workloads_wakes_a_waiting_pod():
    lonely = pod("a", affinity=required("podAffinity", pod_term("absent")))
    scheduler = scheduler_with(node("n"), lonely)
    assert nodes(run(scheduler, 0)) == {"a": None}
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    scheduler.fold(Changed(read(lonely | {"status": {"conditions": [condition]}})), 20)
    for kind in ("Deployment", "ReplicaSet", "StatefulSet", "Job"):
        scheduler.fold(Changed(read({"kind": kind, "metadata": {"name": "web"}})), 20)
    assert scheduler.next_pod(20) is None
    lonely["metadata"]["labels"] = {"app": "absent"}
    scheduler.fold(Changed(read(lonely)), 20)
    assert nodes(run(scheduler, 20)) == {"a": "n"}


def test_only_that_decisions_own_failure_frees_its_room():
    scheduler = scheduler_with(node("n"), pod("a", "3"))
    first = run(scheduler, 0)["a"]
    finish(scheduler, first, "failed")
    assert run(scheduler, 0.5) == {}
    assert nodes(run(scheduler, 1)) == {"a": "n"}
    finish(scheduler, first, "failed")
    scheduler.fold(Changed(read(pod("b", "3"))), 1)
    assert nodes(run(scheduler, 100)) == {"b": None}


def test_a_pod_wakes_when_the_pod_that_repels_it_leaves():
    repelling = pod("a", nodeName="n", affinity=required("podAntiAffinity", pod_term("b")))
    scheduler = scheduler_with(node("n"), repelling, pod("b", labels={"app": "b"}))
    assert nodes(run(scheduler, 0)) == {"b": None}
    scheduler.fold(Removed("Pod", "a"), 0)
    assert nodes(run(scheduler, 1)) == {"b": "n"}


def test_a_new_leader_does_not_hand_out_a_gpu_twice():
    gpu = {"nvidia.com/gpu": "1"}
    old = scheduler_with(node("n", extra=gpu), pod("a", extra=gpu))
    assert nodes(run(old, 0)) == {"a": "n"}
    new = Scheduler(Engine(old.engine.ledger.checkpoint(LOG_START)), DecisionIds())
    new.fold(Changed(read(pod("b", extra=gpu))), 0)
    assert nodes(run(new, 0)) == {"b": None}
    new.fold(Changed(read(pod("a", extra=gpu, nodeName="n"))), 0)
    assert run(new, 1000) == {}


def test_a_retry_is_a_new_decision_only_if_its_set_of_reasons_differs():
    scheduler = scheduler_with(node("n"), pod("big", "9"))
    assert list(run(scheduler, 0)) == ["big"]
    assert run(scheduler, 400) == {}
    scheduler.fold(Changed(read(node("m"))), 400)
    assert run(scheduler, 800) == {}
    scheduler.fold(Changed(read(node("o", unschedulable=True))), 800)
    reasons = run(scheduler, 1200)["big"].reasons
    assert reasons == {"Insufficient cpu": 2, "node(s) were unschedulable": 1}


def test_changed_counts_are_logged_after_an_hour():
    times = [NOW]
    engine = engine_with(node("n"), pod("big", "9"))
    scheduler = Scheduler(engine, lambda: (str(len(times)), times[-1]))
    run(scheduler, 0)
    times.append(NOW + timedelta(hours=1))
    assert run(scheduler, 3600) == {}
    scheduler.fold(Changed(read(node("m"))), 3600)
    assert run(scheduler, 4000)["big"].reasons == {"Insufficient cpu": 2}


def test_reasons_that_swing_back_and_forth_are_logged_at_a_bounded_rate():
    scheduler = scheduler_with(node("n"), pod("big", "9", "6Gi"))
    job, logged = Changed(read(pod("job", memory="4Gi", nodeName="n"))), []
    for second in range(3600):
        scheduler.fold(Removed("Pod", "job") if second % 2 else job, second)
        scheduler.queue.wake(Change.NODE_ALLOCATABLE)
        logged += [second] * len(run(scheduler, second))
    assert logged[:6] == [0, 1, 2, 3, 4, 5]
    assert len(logged) == 6 + 5
    scheduler.fold(Changed(read(node("n", unschedulable=True))), 3600)
    assert run(scheduler, 4300)["big"].reasons == {"node(s) were unschedulable": 1}


@pytest.mark.parametrize(
    ("cpu", "rules", "is_tried"),
    [
        ("8", {}, False),
        ("9", {}, True),
        ("8", {"affinity": required("podAntiAffinity", pod_term("web", HOSTNAME))}, True),
    ],
)
def test_a_new_node_wakes_no_pod_that_it_is_too_small_for(cpu, rules, is_tried):
    scheduler = scheduler_with(node("n"), pod("big", "9", **rules))
    run(scheduler, 0)
    scheduler.fold(Changed(read(node("m", cpu))), 1)
    assert bool(scheduler.next_pod(20)) == is_tried


def test_nothing_is_decided_during_a_listing():
    scheduler = scheduler_with(node("n"), pod("a"))
    scheduler.fold(Listing(("Pod", "Node")), 0)
    scheduler.fold(Synced("Pod"), 0)
    assert run(scheduler, 0) == {}
    scheduler.fold(Synced("Node"), 0)
    assert nodes(run(scheduler, 0)) == {"a": "n"}


def test_the_core_stays_a_bounded_distance_ahead_of_the_binder():
    pods = [pod(f"p{number}") for number in range(UNBOUND_DECISIONS_MAX + 5)]
    scheduler = scheduler_with(node("n", extra={"pods": "9999"}), *pods)
    decisions = run(scheduler, 0)
    assert len(decisions) == UNBOUND_DECISIONS_MAX
    finish(scheduler, decisions["p0"], "bound")
    assert len(run(scheduler, 0)) == 1


@pytest.mark.parametrize(
    ("setback", "nominated"), [("refused", "b"), ("cordoned", "b"), ("gone", "b")]
)
def test_a_preemptor_whose_plan_falls_through_tries_again_soon(setback, nominated):
    victims = [pod("x", "3", nodeName="a"), pod("y", "3", nodeName="b", priority=1)]
    scheduler = scheduler_with(node("a"), node("b"), *victims, pod("p", "3", priority=10))
    first = run(scheduler, 0)["p"]
    events = {
        "refused": EvictionFinished(first.id, first.victims[0], NOW, "refused"),
        "cordoned": Changed(read(node("a", unschedulable=True))),
        "gone": Removed("Node", "a"),
    }
    scheduler.fold(events[setback], 0)
    assert run(scheduler, 10)["p"].nominated == nominated
    assert {"a": "x", "b": "y"}[nominated] in scheduler.engine.ledger.victims
