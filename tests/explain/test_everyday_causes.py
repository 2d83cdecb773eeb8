"""Everyday causes, with what an engineer would say and do as the right answer."""

import pytest

from berth.events.types import Changed
from berth.explain.diagnosis import diagnose
from berth_cli.output.why import print_explanation
from tests.builders import NOW, read
from tests.explain.clusters import everyday, settled, why_waiting
from tests.gangs.builders import group

WEB = "the 9 nodes that it may use (pool=web)"
ANSWERS = {
    "typo": (
        "misspelled-selector",
        "correct-selector",
        "no node has the label pool=wbe, but 9 have pool=web. Change pool=wbe to pool=web",
    ),
    "typokey": ("misspelled-selector", "correct-selector", "to node.kubernetes.io/instance-type="),
    "toolarge": (
        "too-large",
        "add-node",
        f"it requests 12 cpu, and the largest of {WEB} has 7.91. "
        "Add a node to pool=web in eu-west-1a with at least 12 cpu allocatable",
    ),
    "anti": ("anti-affinity", "add-node", f"each of {WEB} already has a pod with app=anti"),
    "frag": ("fragmented", "move-pods", f"it requests 4 cpu, and {WEB} have 26.64 free between"),
    "unit": ("too-large", "lower-request", "write 500m for 500"),
    "zone": (
        "volume-zone",
        "add-node",
        "its PVC zoned is in zone eu-west-1c, which rules out the 2 nodes that it may use "
        "(pool=db). Add a node to pool=db in eu-west-1c, the size of db-a1 (r5.4xlarge",
    ),
    "spread": ("spread", "honor-taints", "Set nodeTaintsPolicy: Honor"),
    "gated": ("gated", "check-queue", "which Kueue is expected to lift. Look at its queue"),
}


def cluster(*files):
    return settled(*everyday("0-nodes", "1-teams", *files))


@pytest.fixture(scope="module")
def engine():
    return cluster("causes")


@pytest.mark.parametrize("name", ANSWERS)
def test_cause(engine, name):
    code, kind, words = ANSWERS[name]
    found = why_waiting(engine, name)
    assert (found.diagnosis.code, found.advice.kind) == (code, kind)
    assert words in found.answer
    assert "dedicated" not in found.answer
    assert found.advice.node
    assert diagnose(engine, engine.ledger.pods[found.pod.uid], NOW) == found.diagnosis


def test_a_controllers_gate_is_not_for_the_user_to_remove(engine):
    assert why_waiting(engine, "gated").suggestion is None


def test_one_notebook_is_moved_to_free_eight_gpus():
    found = why_waiting(cluster("gpu-fragmentation"), "big")
    assert "have 28 free between them, but at most 7 on any one" in found.diagnosis.text
    [move] = found.advice.moves
    assert move.pod.startswith("ml/nb-")
    assert found.advice.node == move.source != move.target


def test_a_training_job_gets_a_node_for_each_waiting_worker_and_loses_none():
    engine = cluster("training-job")  # Its members are placed one by one, as 0.1.0 would have.
    engine.apply(Changed(read(group("ddp", 6, namespace="ml"))))
    found = why_waiting(engine, "ddp")
    assert found.diagnosis.code == "gang-short"
    assert [node.pool for node in found.advice.new_nodes] == ["pool=gpu"] * 2
    assert found.suggestion is None


def test_an_unbound_claim_is_named_with_its_missing_class():
    engine = cluster()
    claim, workload = everyday("unbound-pvc")
    waiting = {"kind": "Pod", "metadata": {"name": "unbound", "namespace": "oncall"}}
    for each in (everyday("causes")[0], claim, workload["spec"]["template"] | waiting):
        engine.apply(Changed(read(each)))
    found = why_waiting(engine, "unbound")
    assert found.diagnosis.code == "missing-storage-class"
    assert found.diagnosis.text == (
        "its PVC badclass asks for the StorageClass gp-3, which does not exist "
        "(the nearest name is gp3)"
    )
    assert found.advice.node.startswith("web-")


def test_the_commands_follow_the_answer_and_the_tables_come_last(engine, capsys):
    found = why_waiting(engine, "frag")
    print_explanation(found)
    short = capsys.readouterr().out
    parts = [found.answer, *found.advice.commands, "Trade-offs", "Ruled out", "Nearest miss\n"]
    assert sorted(parts, key=short.index) == parts
    print_explanation(found, wide=True)
    example = "has the untolerated taint dedicated=db"
    assert example in capsys.readouterr().out
    assert example not in short
