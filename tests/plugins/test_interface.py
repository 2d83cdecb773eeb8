"""Plugins written against `berth.plugins`, found through an entry point."""

import sys
from textwrap import indent

import pytest

from berth.config import installed_plugins, parse_config
from berth.engine.engine import Engine
from berth.errors import InputError
from berth.events.types import LOG_START, Changed, Configured, Removed
from tests.builders import decide, node, pod, read

CONFIG = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{plugins: {multiPoint: {enabled: [{name: Mine}]}}}]
"""


@pytest.fixture
def engine_running(tmp_path, monkeypatch):
    def build(body, base="Plugin"):
        info = tmp_path / "mine-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[berth.plugins]\nMine = mine:Custom\n")
        source = f"from berth.plugins import *\nclass Custom({base}):\n{indent(body, ' ')}"
        (tmp_path / "mine.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        engine = Engine(registry=installed_plugins())
        engine.apply(Configured(LOG_START, parse_config(CONFIG, "f").config))
        # Out of order, and with a row left vacant, neither of which a plugin should notice.
        for manifest in (node("c", "3"), node("gone"), node("a", "1"), node("b", "2")):
            engine.apply(Changed(read(manifest)))
        engine.apply(Removed("Node", "gone"))
        return engine

    yield build
    sys.modules.pop("mine", None)


def scoring(value):
    return f"def score(self, pod, nodes, feasible): return {value}"


def rejecting(arguments):
    return f"def filter(self, pod, nodes): yield Rejection({arguments})"


SCORES = {
    "nodes come in order of name": ("[10, 20.9, 100]", {"a": 10, "b": 20, "c": 100}),
    "one number scores all": ("len(nodes)", dict.fromkeys("abc", 3)),
    "cpu is in millicores": ("nodes.allocatable('cpu') / 100", {"a": 10, "b": 20, "c": 30}),
    "None skips the plugin": ("None", dict.fromkeys("abc")),
}


@pytest.mark.parametrize("name", SCORES)
def test_score(name, engine_running):
    value, expected = SCORES[name]
    decision = decide(engine_running(scoring(value)), pod("p"))
    assert {found.node: found.scores.get("Mine") for found in decision.candidates} == expected


FAULTS = {
    "it raises in a filter": (rejecting("'x', 1 / 0"), 'Filter plugin "Mine": ZeroDivisionError'),
    "it raises in a score": (scoring("pod.absent"), 'Score plugin "Mine": AttributeError'),
    "it raises in a gate": ("def gate(self, pod): 1 / 0", 'PreEnqueue plugin "Mine": Zero'),
    "it raises when built": ("def __init__(self, args): 1 / 0\n" + scoring(1), '"Mine": Zero'),
    "a score above 100": (scoring("[0, 0, 101]"), '"Mine": ValueError: it gave a score outside'),
    "a negative score": (scoring("-1"), "outside 0 to 100"),
    "a score that is not a number": (scoring("float('nan')"), "outside 0 to 100"),
    "too few scores": (scoring("[1]"), "expected 3 numbers"),
    "names for a mask": (rejecting("'x', ['a', 'b', 'c']"), "expected 3 booleans"),
    "a reason that cannot be stored": (rejecting(r"'\0', True"), "one line of text"),
    "a bare reason": ("def filter(self, pod, nodes): yield 'no'", "not a Rejection"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_an_error_decision(name, engine_running):
    body, message = FAULTS[name]
    engine = engine_running(body)
    assert engine.should_try(read(pod("p")))
    decision = decide(engine, pod("p"))
    assert (decision.outcome, decision.node) == ("error", None)
    assert message in decision.message


def test_a_gate_holds_a_pod_back(engine_running):
    engine = engine_running("def gate(self, pod): return pod.labels.get('hold')")
    assert engine.should_try(read(pod("free")))
    assert not engine.should_try(read(pod("held", labels={"hold": "yes"})))


def test_preemption_sees_a_filter_pass_once_the_victims_are_gone(engine_running):
    engine = engine_running(rejecting("'in use', nodes.requested('pods') > 0, True"))
    for name, priority in {"a": 2, "b": 1, "c": 2}.items():
        engine.apply(Changed(read(pod(f"on-{name}", nodeName=name, priority=priority))))
    decision = decide(engine, pod("p", priority=9))
    assert (decision.reasons, decision.nominated) == ({"in use": 3}, "b")


def test_a_column_follows_the_nodes_and_is_the_plugins_to_alter(engine_running):
    engine = engine_running(
        "def rank(self, node): return int(node.labels.get('rank', 0))\n"
        "def score(self, pod, nodes, feasible):\n"
        " ranks = nodes.column(self.rank); ranks += 1; return ranks"
    )
    decide(engine, pod("p"))
    assert decide(engine, pod("p")).candidates[0].scores["Mine"] == 1
    engine.apply(Changed(read(node("a", labels={"rank": "99"}))))
    assert decide(engine, pod("p")).candidates[0].scores["Mine"] == 100


def test_a_class_that_is_no_plugin_is_refused(engine_running):
    with pytest.raises(InputError, match=r"Mine, mine:Custom, is not a subclass of berth\.plugins"):
        engine_running("pass", base="object")
