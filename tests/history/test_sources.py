"""Postgres and an export file give the same answers."""

from datetime import timedelta

import pytest

from berth.errors import InputError
from berth.events.types import BindFinished
from berth.history.recompute import recompute
from berth.history.records import LOG_LOST, DecisionFilter, stamp
from berth.questions.source import engine_of
from berth.questions.workloads import Workload
from tests.builders import node, pod, read
from tests.history.rig import Story


def owned(name, kind, owner, **labels):
    manifest = pod(name, labels=labels)
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
    return manifest


def test_a_decision_rests_on_its_as_of_though_facts_and_a_checkpoint_overtook_it(
    database_url, source
):
    story = Story(node("small", "1"), pod("a", "1"), pod("b", "2"), pod("c", "2"))
    before_checkpoint = story.decide("a")
    story.change(node("large", "8"))
    story.checkpoint()
    unaware = story.decide("b")
    story.catch_up()
    aware = story.decide("c")
    story.store(database_url)
    assert (unaware.node, aware.node) == (None, "large")
    for decision in (before_checkpoint, unaware, aware):
        engine = engine_of(source().state_before(decision.id).ledger)
        assert recompute(engine, [source().find_decision(decision.id)]) == [decision]


def test_a_pods_latest_decision_is_the_last_logged_though_the_clock_went_back(database_url, source):
    story = Story(node("small", "1"), pod("a", "2"))
    story.time += timedelta(hours=1)
    refused = story.decide("a")
    story.time -= timedelta(hours=1)
    story.change(node("large", "8"))
    story.catch_up()
    placed = story.decide("a")
    story.store(database_url)
    found = source().decisions(DecisionFilter("default", "a"), 5)
    assert [each.decision for each in found] == [placed, refused]


def test_the_state_at_a_time_holds_what_was_logged_by_then(database_url, source):
    story = Story(node("a"))
    times = {story.time: {"a"}}
    story.change(node("b"))
    story.checkpoint()
    times[story.time] = {"a", "b"}
    story.remove("Node", "a")
    times[story.time] = times[None] = {"b"}
    story.store(database_url)
    assert {time: set(source().state_at(time).ledger.nodes) for time in times} == times


def test_a_time_outside_the_history_or_in_a_gap_gets_the_range(database_url, source):
    old, new = Story(node("a"), hours_ago=3), Story(node("b"))
    old.store(database_url)
    new.store(database_url, log=2, after_gap=LOG_LOST)
    for days in (-1, 1):
        with pytest.raises(InputError, match=f"which runs from {stamp(old.batches[0].time)} to"):
            source().state_at(old.time + timedelta(days))
    with pytest.raises(InputError, match=f"gap of the history, from {stamp(old.time)} to .*lost"):
        source().state_at(old.time + timedelta(minutes=1))
    assert set(source().state_at(old.time).ledger.nodes) == {"a"}
    assert set(source().state_at(new.time).ledger.nodes) == {"b"}


def test_decisions_are_found_by_id_and_by_filter_with_their_binds(database_url, source):
    story = Story(node("n", "2"))
    bound, waiting, refused = (story.place(pod(name, "1")) for name in "abc")
    story.append("binds", BindFinished(bound.id, "a", story.time, "bound"))
    story.store(database_url)
    history = source()
    found = [(each.decision, each.bind) for each in history.decisions(DecisionFilter(), 10)]
    assert found == [(refused, None), (waiting, "pending"), (bound, "bound")]
    assert history.decisions(DecisionFilter(node="n"), 1) == [history.decision(waiting.id)]
    assert history.extent(DecisionFilter(since=waiting.time)).total == 2
    assert history.extent(DecisionFilter(pod="nobody")) is None
    assert history.decision("no id") is None


def test_a_deleted_pod_and_its_namesake_are_both_known(database_url, source):
    story = Story(pod("web"))
    story.change(pod("web", nodeName="n"))
    story.remove("Pod", "web")
    deleted = story.time
    again = pod("web")
    again["metadata"]["uid"] = "second"
    story.change(again)
    story.store(database_url)
    history = source()
    found = [
        (each.pod.uid, each.pod.node, each.valid_to) for each in history.pods("default", "web")
    ]
    assert found == [("second", None, None), ("web", "n", deleted)]
    assert [each.pod.node for each in history.versions(read(pod("web")))] == [None, "n"]
    assert history.pods("other", "web") == []
    assert history.pod_names() == ["default/web"]


def test_a_workload_has_its_own_pods_and_not_those_of_a_similar_name(database_url, source):
    Story(
        owned("old", "ReplicaSet", "web-1a", **{"pod-template-hash": "1a"}),
        owned("new", "ReplicaSet", "web-2b", **{"pod-template-hash": "2b"}),
        owned("bare", "ReplicaSet", "web-api"),
        owned("nightly", "Job", "backup-29000000"),
    ).store(database_url)
    expected = {
        Workload("Deployment", "web"): {"old", "new"},
        Workload("ReplicaSet", "web-2b"): {"new"},
        Workload("ReplicaSet", "web-api"): {"bare"},
        Workload("CronJob", "backup"): {"nightly"},
        Workload("Job", "backup-29000000"): {"nightly"},
    }
    history = source()
    assert {w: {v.pod.name for v in history.pods_of("default", w)} for w in expected} == expected
    names = [str(workload) for _, workload in history.workloads()]
    assert names == ["CronJob/backup", "Deployment/web", "ReplicaSet/web-api"]
