"""Preemption picks the same node and the same victims as kube-scheduler."""

import pytest

from berth.engine.preemption import budgets, victims
from berth.engine.preemption import preempt as preemption
from berth.engine.preemption.victim_cost import victim_cost
from tests.differential.coverage import PreemptionCoverage
from tests.differential.judge import Judge
from tests.differential.runs import preemption_run

pytestmark = pytest.mark.server

SEED = 1
CASE_COUNT = 100

BREAKAGES = {
    "budgets are ignored": (budgets, "_budgets_of", lambda *_: []),
    "the top priority is ignored": (
        preemption,
        "victim_cost",
        lambda *args: victim_cost(*args)[1:],
    ),
    "the start time is ignored": (preemption, "victim_cost", lambda *args: victim_cost(*args)[:-1]),
    "victims are not ordered by age": (victims, "importance", lambda pod, _: -pod.priority),
    "it evicts again while victims leave": (preemption, "_node_being_cleared", lambda *_: None),
}


@pytest.fixture(scope="module")
def coverage():
    return PreemptionCoverage()


@pytest.fixture(scope="module")
def transcript(tmp_path_factory, coverage):
    parts = preemption_run(tmp_path_factory.mktemp("preemptions"), SEED, CASE_COUNT, coverage)
    return [entry for part in parts for entry in part]


def test_both_schedulers_agree(transcript):
    mismatches = list(Judge().mismatches(transcript))
    assert not mismatches, "\n".join(mismatches)


def test_every_rule_of_preference_decided_a_case(transcript, coverage):
    print(coverage.report())
    assert coverage.case_count >= CASE_COUNT
    assert coverage.gaps() == []


@pytest.mark.parametrize("name", BREAKAGES)
def test_broken_preemption_is_caught(transcript, monkeypatch, name):
    monkeypatch.setattr(*BREAKAGES[name])
    assert next(Judge().mismatches(transcript), None)
