"""Which placements the core judges, and what it says of them."""

import pytest
from msgspec.structs import replace

from berth.config import load_config
from berth.events.types import LOG_START, Changed, Listing
from berth.scheduling.scheduler import Scheduler
from berth_scheduling_core.leader import DecisionIds
from tests.builders import engine_with, node, pod, read

CLUSTER = [
    node("empty"),
    node("twin"),
    node("busy"),
    node("wrong", cpu="500m", taints=[{"key": "t", "effect": "NoSchedule"}]),
    pod("resident", "2", nodeName="busy"),
]


def witnessed(node_name, *, config=None, before=(), scheduler="other", **spec):
    waiting = pod("p", "1", schedulerName=scheduler, **spec)
    core = Scheduler(engine_with(*CLUSTER, waiting, config=config), DecisionIds())
    for event in before:
        core.fold(event, 0)
    landed = Changed(replace(read(waiting), node=node_name))
    decided = core.judge_placement(landed, LOG_START, 0)
    assert core.judge_placement(landed, LOG_START, 0) is None, "a new leader would judge it again"
    assert not core.engine.ledger.open
    return decided and decided.decision


@pytest.mark.parametrize(
    ("chosen", "verdict", "rank", "objections"),
    [
        ("empty", "best", 1, ()),
        ("twin", "best", 1, ()),
        ("busy", "lower", 3, ()),
        ("wrong", "infeasible", 0, ("node(s) had untolerated taint(s)", "Insufficient cpu")),
        ("unheard-of", "unjudged", 0, ("Berth had not seen that node",)),
    ],
)
def test_verdict(chosen, verdict, rank, objections):
    decision = witnessed(chosen)
    seen = decision.observation
    assert (decision.outcome, decision.node) == ("observed", chosen)
    assert (seen.verdict, seen.rank, seen.objections) == (verdict, rank, objections)
    assert decision.message.startswith(f"Reconstruction: other chose {chosen}.")


def test_a_pod_that_berth_cannot_evaluate_is_not_called_infeasible():
    assert witnessed("empty", resourceClaims=[{"name": "gpu"}]).observation.verdict == "unjudged"


def test_nothing_is_judged_during_a_listing():
    assert witnessed("empty", before=[Listing(("Node",))]) is None


def test_a_profiles_own_pods_are_judged_only_when_berth_just_observes():
    assert witnessed("empty", scheduler="berth") is None
    observing = replace(load_config(None), observe_only=True)
    assert witnessed("empty", scheduler="berth", config=observing).outcome == "observed"
    assert not engine_with(config=observing).should_try(read(pod("p")))
