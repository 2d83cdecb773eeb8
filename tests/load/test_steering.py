"""With no configuration, load only steers."""

import json
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from berth.config import installed_plugins, load_config
from berth.engine.engine import Engine
from berth.engine.state.changes import Change
from berth.events.types import LOG_START, Changed, Configured, Removed
from berth.explain.context import PodTimeline
from berth.explain.explaining import explain_state
from berth.history.config_comparison import CompiledProfile, Evaluation, find_cause
from berth.model.extender import ExtenderReply
from berth.whatif.headroom import headroom
from berth.whatif.placing import Placer
from tests.builders import HOSTNAME, NOW, decide, engine_with, place, read
from tests.explain.clusters import explain
from tests.history.rig import config_of, config_text
from tests.load.reports import (
    CPU_OVER,
    EXPIRED,
    PLUGIN,
    configured,
    machine,
    report,
    running,
    standard,
)
from tests.load.test_properties import moments
from tests.numa import rig as numa
from tests.simulate.test_commands import berth

HOT = [machine("hot"), report("hot", "7")]
COOL = [machine("cool"), report("cool", "4")]
SILENT = [machine("silent"), report("silent", "0", age=180)]
NO_LOAD = config_of(profiles=[{"plugins": {"multiPoint": {"disabled": [{"name": PLUGIN}]}}}])


def test_an_idle_node_takes_a_pod_with_a_high_limit_and_one_that_fills_it():
    file = Path(__file__).with_name("idle-node-refused.yaml")
    result = berth("simulate", "--each", str(file), "-o", "json")
    assert [json.loads(line)["node"] for line in result.stdout.splitlines()] == ["n1", "n1"]
    assert result.exit_code == 0


NAMED = [{"name": PLUGIN}]
MODES = {
    "the plugin is not named": ({}, "only steers"),
    "another is": ({"pluginConfig": [{"name": "NodeResourcesFit"}]}, "only steers"),
    "with no arguments": ({"pluginConfig": NAMED}, "strict filter"),
    "at multiPoint": ({"plugins": {"multiPoint": {"enabled": NAMED}}}, "strict filter"),
    "at score": ({"plugins": {"score": {"enabled": NAMED}}}, "strict filter"),
    "as only a filter": ({"plugins": {"score": {"disabled": NAMED}}}, "strict filter"),
    "with steerOnly": (
        {"pluginConfig": [{"name": PLUGIN, "args": {"steerOnly": True}}]},
        "only steers",
    ),
    "as no filter": ({"plugins": {"filter": {"disabled": NAMED}}}, "only scores"),
    "as disabled": ({"plugins": {"multiPoint": {"disabled": NAMED}}}, "ignored"),
}


@pytest.mark.parametrize("name", MODES)
def test_naming_the_plugin_keeps_the_strict_filter_and_config_check_says_so(name, tmp_path):
    profile, mode = MODES[name]
    (file := tmp_path / "config.yaml").write_text(config_text(profiles=[profile]))
    assert f"load         {mode}" in berth("config", "check", str(file)).stdout
    placed = decide(engine_with(*HOT, config=load_config(file)), standard()).node
    assert (placed is None) == (mode == "strict filter")


def test_a_stored_configuration_without_the_argument_is_strict():
    config = load_config(None)
    del config.profiles[0].args[PLUGIN]["steerOnly"]
    assert decide(engine_with(*HOT, config=config), standard()).reasons == {CPU_OVER: 1}


def test_a_burst_fills_the_cool_node_to_its_threshold_before_any_other():
    engine = engine_with(*HOT, *COOL, *SILENT)
    first, second = (place(engine, standard(name)) for name in "ab")
    assert (first.node, first.feasible, first.reasons) == ("cool", 1, {CPU_OVER: 1, EXPIRED: 1})
    assert (second.feasible, second.reasons) == (3, {})


def test_a_waiting_pod_has_neither_a_reason_nor_a_wake_up_from_load():
    engine = engine_with(*HOT, *SILENT, *(running(f"r{n}", -900, "hot") for n in range(8)))
    waiting = standard(nodeSelector={HOSTNAME: "hot"})
    attempt = engine.decide(read(waiting), "id", NOW)
    assert attempt.decision.node is None
    assert Change.USAGE not in attempt.wakes_on
    assert "usage" not in " ".join(c for g in explain(engine, waiting).groups for c in g.causes)


@pytest.mark.parametrize(("refused", "node"), [((), "cool"), (("cool",), "hot")])
def test_a_node_that_an_extender_refuses_is_no_alternative(refused, node):
    def ask(call):
        passed = tuple(name for name in call.nodes if name not in refused)
        return ExtenderReply(call.extender.url_prefix, call.verb, passed=passed)

    config = config_of(extenders=[{"urlPrefix": "http://extender.invalid", "filterVerb": "f"}])
    assert decide(engine_with(*HOT, *COOL, config=config), standard(), ask=ask).node == node


def full(name):
    return [running(f"{name}{number}", -900, name) for number in range(8)]


def test_load_neither_causes_nor_blocks_a_preemption():
    urgent = standard(priority=10)
    decision = decide(engine_with(*COOL, running("new", 5, "cool")), urgent)
    assert (decision.node, decision.victims) == ("cool", ())
    decision = decide(engine_with(*HOT, *full("hot")), urgent)
    assert (decision.nominated, len(decision.victims)) == ("hot", 1)


def test_a_pod_goes_to_its_hot_nominated_node_only_if_no_other_fits():
    engine, urgent = engine_with(*HOT, *full("hot")), standard(priority=10)
    [victim] = place(engine, urgent).victims
    engine.apply(Removed("Pod", victim.uid))
    assert decide(engine, urgent).node == "hot"
    for manifest in COOL:
        engine.apply(Changed(read(manifest)))
    assert decide(engine, urgent).node == "cool"


def test_a_nominated_pod_counts_in_the_load_of_its_node():
    engine = engine_with(*COOL, *full("cool"))
    assert place(engine, standard("urgent", priority=10)).nominated == "cool"
    for manifest in full("cool"):
        engine.apply(Removed("Pod", read(manifest).uid))
    assert decide(engine, standard()).node == "cool"
    engine.apply(Changed(read(machine("unmeasured"))))
    decision = decide(engine, standard())
    assert (decision.node, decision.reasons) == ("unmeasured", {CPU_OVER: 1})
    assert "cool fits, but only as a last resort" in explain(engine, standard(), "cool").answer


def test_many_hot_nodes_do_not_hide_a_cool_one_whose_zones_need_a_closer_look():
    story = numa.Story(numa.big_node("cool"), numa.report(6, 6, name="cool"))
    for name, cpus in (("a", 3), ("b", 4)):
        assert story.place(numa.pinned(name, cpus)).node == "cool"
    for name in (f"hot{number}" for number in range(20)):
        for manifest in (numa.big_node(name), report(name, "900", now=story.now)):
            story.fold(Changed(read(manifest)))
    assert story.ask(numa.pinned("c", 2)).node == "cool"


def under(config, engine):
    other = Engine(engine.ledger.checkpoint(LOG_START))
    other.apply(Configured(LOG_START, config))
    return other


@pytest.mark.parametrize("seed", range(4))
def test_steering_is_the_strict_filter_where_that_places_the_pod_and_else_no_filter(seed):
    seen, configs = Counter(), (load_config(None), configured(), NO_LOAD)
    for chance, engine, probes in moments(seed):
        engines = [under(config, engine) for config in configs]
        for probe in probes:
            pod = replace(probe, requests={"cpu": chance.choice([100, 2000, 6000, 7500, 9000])})
            steered, strict, blind = (each.decide(pod, "id", NOW, top=None) for each in engines)
            if strict.decision.node:
                assert steered == strict
            elif blind.decision.node:
                nodes = [{each.node for each in a.decision.candidates} for a in (steered, blind)]
                assert nodes[0] == nodes[1]
            else:
                assert replace(steered.decision, notes=()) == blind.decision
                assert steered.wakes_on == blind.wakes_on
            seen[bool(strict.decision.node), bool(blind.decision.node)] += 1
    assert len(seen) == 3


def test_another_schedulers_choice_of_a_hot_node_is_not_infeasible():
    def verdict(*manifests, config=None):
        theirs = read(standard(schedulerName="default-scheduler"))
        return engine_with(*manifests, config=config).observe(theirs, "hot", "id", NOW)

    assert verdict(*HOT).observation.verdict == "best"
    assert verdict(*HOT, config=configured()).observation.verdict == "infeasible"
    lower = verdict(*HOT, *COOL)
    assert (lower.observation.verdict, lower.observation.rank) == ("lower", 2)
    assert f"ranks it 2 of 2, as a last resort: {CPU_OVER}" in lower.message


def test_why_tells_a_node_that_is_avoided_from_one_that_is_refused():
    steered = explain(engine_with(*HOT, *COOL), standard(), "hot")
    assert "hot fits, but only as a last resort: cpu usage would be 98% of 8" in steered.answer
    assert any(note.endswith("uses such a node as a last resort.") for note in steered.notes)
    strict = explain(engine_with(*HOT, *COOL, config=configured()), standard(), "hot")
    assert "On hot: cpu usage would be 98% of 8" in strict.answer
    assert not strict.notes
    alone = explain(engine_with(*HOT), standard(), "hot")
    assert (alone.feasible, alone.groups) == (1, ())
    assert "over the threshold of 65%" in alone.reports[0].detail


def test_why_does_not_say_that_a_pod_on_a_hot_node_does_not_fit():
    placed = running("p", -900, "hot")
    found = explain_state(
        engine_with(*HOT, *COOL, placed), PodTimeline(read(placed)), NOW, current=True
    )
    assert "that node fits, but only as a last resort" in found.answer


def test_fit_counts_the_room_on_every_node():
    counted = headroom(Placer(engine_with(*HOT, *COOL, *SILENT), NOW), read(standard()), 100)
    assert counted.more == 24
    assert not any("usage" in limit.cause for limit in counted.limits)


def test_a_replay_under_the_defaults_names_the_plugin_that_steers():
    engine = engine_with(*HOT, *COOL, config=NO_LOAD)
    recorded = place(engine, standard())
    engine.apply(Removed("Pod", "p")), engine.apply(Changed(read(standard())))
    before, after = (
        Evaluation(
            CompiledProfile(config.profiles[0], (), installed_plugins()), engine.cluster, recorded
        )
        for config in (NO_LOAD, load_config(None))
    )
    assert find_cause(before, after, "hot", "cool").plugin == PLUGIN
