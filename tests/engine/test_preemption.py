"""Nominations and victims as the log folds them. tests/differential checks the choice itself."""

from berth.engine.victims import VictimSearch
from berth.events.types import EvictionFinished, Removed
from tests.builders import NOW, decide, engine_with, node, place, pod, pod_term, required

STILL_LEAVING = "not eligible due to a terminating pod on the nominated node."


def preempting():
    engine = engine_with(
        node("a"), pod("low", "2", nodeName="a"), pod("mid", "2", nodeName="a", priority=5)
    )
    return engine, place(engine, pod("high", "2", priority=10))


def test_the_least_important_pod_goes_and_its_room_is_held_for_the_preemptor():
    engine, decision = preempting()
    assert (decision.outcome, decision.nominated) == ("unschedulable", "a")
    assert [victim.name for victim in decision.victims] == ["low"]

    again = place(engine, pod("high", "2", priority=10))
    assert (again.nominated, again.victims) == ("a", ())
    assert again.message.endswith(STILL_LEAVING)

    engine.apply(Removed("Pod", "low"))
    assert place(engine, pod("latecomer", "2")).node is None
    assert decide(engine, pod("higher", "2", priority=20)).node == "a"
    assert place(engine, pod("high", "2", priority=10)).node == "a"


def test_a_higher_preemptor_ends_lower_nominations_on_its_node():
    engine, _ = preempting()
    place(engine, pod("highest", "4", priority=20))
    assert engine.ledger.nominations == {"highest": "a"}


def test_a_victim_that_could_not_be_deleted_may_be_chosen_again():
    engine, decision = preempting()
    engine.apply(EvictionFinished(decision.id, decision.victims[0], NOW, "refused", "denied"))
    assert decide(engine, pod("high", "2", priority=10)).victims == decision.victims


def test_nobody_is_evicted_in_vain():
    engine, _ = preempting()
    too_large = decide(engine, pod("p", "3", priority=3))
    assert too_large.victims == ()
    assert too_large.message.endswith("preemption: 0/1 nodes are available: 1 Insufficient cpu.")
    assert decide(engine, pod("p", "2", priority=99, preemptionPolicy="Never")).victims == ()


def test_one_replica_too_many_is_refused_without_trying_evictions(monkeypatch):
    rules = {"labels": {"app": "x"}, "affinity": required("podAntiAffinity", pod_term("x"))}
    engine = engine_with(
        node("a"), pod("x", nodeName="a", priority=9, **rules), pod("low", "4", nodeName="a")
    )
    monkeypatch.delattr(VictimSearch, "_by_trial")
    refusal = decide(engine, pod("p", "1", priority=9, **rules))
    assert refusal.message.endswith("1 node(s) didn't match pod anti-affinity rules.")
