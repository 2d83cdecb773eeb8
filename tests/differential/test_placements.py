"""Feasible nodes, scores and reasons equal kube-scheduler's."""

import numpy as np
import pytest
from msgspec.structs import replace

from berth.engine.registry import BUILT_IN
from tests.differential.coverage import REASONS, PlacementCoverage
from tests.differential.judge import Judge
from tests.differential.profiles import SCORERS
from tests.differential.runs import placement_run

SEED = 1
POD_COUNT = 400
# kube-scheduler lacks these. With no reports they are skipped, which the comparison checks.
BERTHS_OWN = {"GangScheduling", "LoadAwareScheduling", "NodeResourceTopologyMatch"}
# 1.34.3 lacks these too. Their tests are in tests/newer_kubernetes.
NEWER_FILTERS, NEWER_SCORERS = {"NodeDeclaredFeatures"}, {"DynamicResources", "VolumeBinding"}


@pytest.fixture(scope="module")
def coverage():
    return PlacementCoverage()


@pytest.fixture(scope="module")
def transcript(tmp_path_factory, coverage):
    parts = placement_run(tmp_path_factory.mktemp("placements"), SEED, POD_COUNT, coverage)
    return [entry for part in parts for entry in part]


@pytest.mark.server
def test_both_schedulers_agree(transcript):
    mismatches = list(Judge().mismatches(transcript))
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.server
def test_every_filter_rejected_and_every_scorer_varied(transcript, coverage):
    print(coverage.report())
    assert coverage.gaps() == []


def test_every_plugin_is_accounted_for():
    upstream = {name: plugin for name, plugin in BUILT_IN.items() if name not in BERTHS_OWN}
    filters = {name for name, plugin in upstream.items() if plugin.implements("filter")}
    assert filters - {"NodeName"} == set(REASONS) | NEWER_FILTERS
    scorers = {name for name, plugin in upstream.items() if plugin.implements("score")}
    assert scorers == set(SCORERS) | NEWER_SCORERS


def test_a_run_without_answers_has_gaps():
    assert "Scores varied: ImageLocality" in PlacementCoverage().gaps()


def first_mismatch_with(transcript, name, **methods):
    broken = type(name, (BUILT_IN[name],), methods)
    return next(Judge({**BUILT_IN, name: broken}).mismatches(transcript), "")


@pytest.mark.server
@pytest.mark.parametrize("name", REASONS)
def test_a_filter_that_lets_one_node_through_is_caught(transcript, name):
    def lenient(self, pod, cluster, remaining):
        for rejection in BUILT_IN[name].filter_among(self, pod, cluster, remaining):
            nodes = rejection.nodes & cluster.table.present
            nodes[nodes.argmax()] = False
            yield rejection._replace(nodes=nodes)

    mismatch = first_mismatch_with(transcript, name, filter_among=lenient)
    assert "feasible nodes" in mismatch or "reasons" in mismatch


@pytest.mark.server
def test_devices_in_another_order_are_caught(transcript):
    def backwards(self, pod, cluster, row):
        return tuple(
            replace(c, allocation=replace(c.allocation, devices=c.allocation.devices[::-1]))
            for c in BUILT_IN["DynamicResources"].reserve(self, pod, cluster, row)
        )

    assert ": devices" in first_mismatch_with(transcript, "DynamicResources", reserve=backwards)


@pytest.mark.server
@pytest.mark.parametrize("name", SCORERS)
def test_a_scorer_that_is_one_point_out_is_caught(transcript, name):
    def slightly_low(self, pod, cluster, feasible):
        scores = BUILT_IN[name].score(self, pod, cluster, feasible)
        return scores - (scores % 100 > 0) if isinstance(scores, np.ndarray) else scores

    assert name in first_mismatch_with(transcript, name, score=slightly_low)
