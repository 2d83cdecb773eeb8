"""What the user is told when the fault is in what they wrote."""

import random

import pytest

from berth.client import Client
from berth.errors import InputError
from berth.files.documents import Document
from berth.manifests import read_manifests
from berth.questions.finding_pods import find_pods
from berth.whatif.placing import Placer
from berth.words import ordinal
from berth_cli.output.why import _attempt, print_explanation
from tests.builders import NOW, decide, engine_with, node, pod, read
from tests.explain.clusters import explain, some_cluster, some_pod


def test_an_invalid_term_is_named():
    term = {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    manifest = pod("new", affinity={"nodeAffinity": terms})
    [note] = read_manifests([Document("f.yaml", manifest)]).notes
    assert "f.yaml" in note
    assert note.endswith("nodeSelectorTerms[0].matchExpressions[0]: 'in' is not an operator")
    [near] = explain(engine_with(node("n1")), manifest).nearest
    assert near.failures[0].detail == "an empty or invalid term matches no node"


@pytest.mark.parametrize(("scheduler", "told"), [("brth", True), ("berth", False)])
def test_a_scheduler_name_that_is_no_profile(scheduler, told):
    found = explain(engine_with(node("n1")), pod("new", schedulerName=scheduler))
    assert any("one of its profiles (berth)" in note for note in found.notes) == told


def test_a_cause_about_the_whole_pod_comes_once_and_uncounted(capsys):
    engine = engine_with(node("n1"), node("n2", "1"))
    manifest = pod("new", "2", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    cause = 'persistentvolumeclaim "c" not found'
    assert _attempt(decide(engine, manifest)) == ("unschedulable", cause)
    assert _attempt(decide(engine, pod("big", "9"))) == ("unschedulable", "2 Insufficient cpu")
    print_explanation(explain(engine, manifest))
    assert capsys.readouterr().out.partition("Ruled out")[2].count(cause) == 1


def test_an_unsupported_kind_gets_the_list():
    with pytest.raises(InputError, match=r"'svc' is not a supported kind \(deploy, sts"):
        find_pods(None, "svc/web", "shop")


def test_too_many_replicas_are_refused_before_they_are_made():
    spec = {"replicas": 140_000, "template": {"spec": pod("a")["spec"]}}
    manifest = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "a"},
        "spec": spec,
    }
    with pytest.raises(InputError, match="over 10,000 pods"):
        read_manifests([Document("f.yaml", manifest)], [], 10_000)


def test_ordinals():
    assert [ordinal(n) for n in (1, 2, 6, 12, 23)] == ["1st", "2nd", "6th", "12th", "23rd"]


def test_the_nearest_nodes_include_the_suggested_one():
    suggested = 0
    for seed in range(100):
        chance = random.Random(seed)
        cluster, manifest = some_cluster(chance), some_pod(chance, "new", 2)
        found = explain(engine_with(*cluster), manifest)
        if found.suggestion:
            suggested += 1
            assert found.suggestion.node in [each.node for each in found.nearest]
            obstacle = Placer(engine_with(*cluster), NOW).obstacle(read(manifest), suggest=True)
            assert obstacle.nearest.node == obstacle.suggestion.node
            assert obstacle.nearest.failures
    assert suggested > 10


def test_what_is_wrong_with_a_node_has_a_subject():
    engine = engine_with(node("n1"), node("solo", taints=[{"key": "a", "effect": "NoSchedule"}]))
    assert "On solo: it has the untolerated" in explain(engine, pod("new"), "solo").answer


def test_a_feed_name_with_a_slash_gets_the_rule():
    with pytest.raises(InputError, match="'a/b' is not 1 to 64 letters"):
        Client().add_feed("a/b")
