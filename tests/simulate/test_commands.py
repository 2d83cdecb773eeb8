import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from berth_cli.main import main

ROOT = Path(__file__).parents[2]
EXAMPLE = [str(ROOT / "examples" / name) for name in ("cluster.yaml", "shop.yaml")]
PACKING = str(ROOT / "examples" / "pack-tightly.yaml")


def node(name, cpu=2, labels=""):
    metadata = f"{{name: {name}, labels: {{{labels}}}}}"
    return f"{{kind: Node, metadata: {metadata}, status: {{capacity: {{cpu: {cpu}, pods: 9}}}}}}"


def pod(name, cpu=2, spec="", phase="Pending"):
    spec = f"{{containers: [{{resources: {{requests: {{cpu: {cpu}}}}}}}], {spec}}}"
    return f"{{kind: Pod, metadata: {{name: {name}}}, spec: {spec}, status: {{phase: {phase}}}}}"


def berth(*arguments, documents=()):
    return CliRunner().invoke(main, arguments, "\n---\n".join(documents), catch_exceptions=False)


def decisions(*flags, documents=()):
    result = berth("simulate", *flags, "-o", "json", documents=documents)
    return [json.loads(line) for line in result.stdout.splitlines()], result.exit_code


PLACEMENTS = {
    "an earlier pod takes the room": ([pod("a"), pod("b")], [], [("a", "n"), ("b", None)]),
    "unless each is judged alone": ([pod("a"), pod("b")], ["--each"], [("a", "n"), ("b", "n")]),
    "priority comes before file order": (
        [pod("a"), pod("b", spec="priority: 1")],
        [],
        [("b", "n"), ("a", None)],
    ),
    "a placed pod takes room, wherever it is in the files": (
        [pod("a"), pod("b", 0.5, "nodeName: n", "Running")],
        [],
        [("a", None)],
    ),
    "a finished pod takes none": (
        [pod("b", 2, "nodeName: n", "Succeeded"), pod("a")],
        [],
        [("a", "n")],
    ),
    "any scheduler's pod is placed": ([pod("a", spec="schedulerName: other")], [], [("a", "n")]),
    "a gated pod is refused": ([pod("a", spec="schedulingGates: [{name: g}]")], [], [("a", None)]),
    "so is one with a device claim": ([pod("a", spec="resourceClaims: [{}]")], [], [("a", None)]),
}


@pytest.mark.parametrize("name", PLACEMENTS)
def test_placement(name):
    pods, flags, expected = PLACEMENTS[name]
    made, status = decisions("-", *flags, documents=[*pods, node("n")])
    assert [(decision["pod"]["name"], decision["node"]) for decision in made] == expected
    assert status == (0 if all(placed for _, placed in expected) else 1)


@pytest.mark.parametrize(("flags", "count"), [([], 5), (["--top", "2"], 2), (["--top", "0"], 7)])
def test_top_bounds_the_candidates(flags, count):
    (made,), _ = decisions("-", *flags, documents=[pod("a"), *(node(f"n{i}") for i in range(7))])
    assert len(made["candidates"]) == count


def test_top_shows_each_plugins_score():
    result = berth("simulate", "-", "--top", "0", documents=[pod("a", 1), node("n", 4)])
    _, heading, row = (line.split() for line in result.stdout.strip().splitlines())
    scores = dict(zip(heading, row, strict=True))
    assert (scores["NODE"], scores["Fit"], scores["TaintToleration"]) == ("n", "75", "300")


def test_a_pod_gets_its_own_profile_or_else_the_first(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(Path(PACKING).read_text() + "  - schedulerName: roomy\n")
    documents = [node("small"), node("big", 8), pod("a", 1), pod("b", 1, "schedulerName: roomy")]
    made, _ = decisions("-", "--each", "--config", str(config), documents=documents)
    assert [(d["profile"], d["node"]) for d in made] == [("berth", "small"), ("roomy", "big")]


def run_berth(*arguments, **environment):
    command = [sys.executable, "-m", "berth_cli", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_the_example_gives_the_same_decisions_on_every_run():
    runs = [run_berth("simulate", *EXAMPLE, "-o", "json", PYTHONHASHSEED=seed) for seed in "12"]
    first, second = (re.sub('"time":"[^"]*"', "", run.stdout) for run in runs)
    assert first == second
    assert (runs[0].returncode, runs[0].stderr) == (1, "4 of 5 pending pods fit on 4 nodes.\n")


def test_respelling_a_quantity_changes_no_decision():
    shop = Path(EXAMPLE[1]).read_text()
    respelled = berth("simulate", EXAMPLE[0], "-", documents=[shop.replace("500m", "0.5")])
    assert respelled.stdout == berth("simulate", *EXAMPLE).stdout


ENDINGS = {
    "a pod that needs preemption": (
        ["-"],
        [node("n"), pod("low", 2, "nodeName: n"), pod("high", 2, "priority: 9")],
        1,
        "default/high would fit on n by preempting default/low",
    ),
    "no nodes": (["-"], [pod("a")], 1, "the files hold no nodes"),
    "no pending pods": (["-"], [node("n")], 0, "no pending pods"),
    "an empty List": (["-"], ["{kind: List, items: []}"], 0, "no pending pods"),
    "a missing file": (["absent.yaml"], [], 2, "absent.yaml: no such file"),
    "empty input": (["-"], ["# nothing"], 2, "standard input: empty"),
    "text that is no object": (["-"], ["hello"], 2, "standard input:1: not a Kubernetes object"),
    "a bad quantity": (["-"], [pod("a", "lots")], 2, "Pod default/a: spec.containers[0]"),
    "manifests as the configuration": (["-", "--config", EXAMPLE[0]], [], 2, "only Node, Pod"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_says_what_is_wrong(name):
    arguments, documents, status, message = ENDINGS[name]
    result = berth("simulate", *arguments, documents=documents)
    assert result.exit_code == status
    assert message in result.stderr


def test_config_check_prints_the_effective_configuration():
    assert "NodeResourcesFit (weight 5)" in berth("config", "check", PACKING).stdout
    (profile,) = json.loads(berth("config", "check", PACKING, "-o", "json").stdout)["profiles"]
    assert profile["args"]["NodeResourcesFit"]["scoringStrategy"]["type"] == "MostAllocated"
