"""`berth simulate` on files with storage."""

import json

import pytest
from click.testing import CliRunner

from berth_cli.main import main
from tests.builders import ZONE, node
from tests.volumes.storage_builders import (
    DRIVER,
    IS_DEFAULT,
    claim,
    stateful_set,
    storage_class,
    user,
    volume,
)

NODES = [node(name, labels={ZONE: name}) for name in "ab"]
ONLY_B = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]

# Objects, the nodes that the pods get in turn, and part of what the user is told.
CASES = {
    "with no storage, volumes are assumed": (
        [stateful_set(1, nodeSelector={ZONE: "a"})],
        ["a"],
        "volumes are assumed available",
    ),
    "templates become claims of the default class, and each volume goes to one": (
        [
            stateful_set(3),
            storage_class("local", metadata=IS_DEFAULT),
            volume("v", "b"),
            volume("w", "a", "2Gi", phase="Released"),
            volume("x", "b"),
        ],
        ["b", "b", None],
        "didn't find available persistent volumes",
    ),
    "a claim that does not wait is bound before its pod is judged": (
        [claim("c", of="manual"), volume("v", "b", of="manual"), user("p", "c")],
        ["b"],
        "",
    ),
    "or provisioned": (
        [
            storage_class("fast", DRIVER, waits=False, allowedTopologies=ONLY_B),
            claim("c", of="fast"),
            user("p", "c"),
        ],
        ["b"],
        "assumed provisioned",
    ),
    "unless a cluster has it unbound": (
        [
            storage_class("fast", DRIVER, waits=False),
            user("p", "c"),
            claim("c", of="fast", metadata={"creationTimestamp": "2026-01-01T00:00:00Z"}),
        ],
        [None],
        "unbound immediate",
    ),
    "a volume that a claim names goes to no other": (
        [
            storage_class("local"),
            claim("c"),
            claim("d", volumeName="v") | {"status": {}},
            volume("v", "a"),
            user("p", "c"),
            user("q", "d"),
        ],
        [None, "a"],
        "",
    ),
}


def simulate(objects):
    documents = "\n---\n".join(map(json.dumps, [*NODES, *objects]))
    return CliRunner().invoke(main, ["simulate", "-", "-o", "json"], documents)


@pytest.mark.parametrize("name", CASES)
def test_simulate(name):
    objects, nodes, told = CASES[name]
    result = simulate(objects)
    assert [json.loads(line)["node"] for line in result.stdout.splitlines()] == nodes
    assert told in result.output


@pytest.mark.parametrize(
    ("broken", "told"),
    [
        (claim("c", "lots"), "PersistentVolumeClaim default/c: spec.resources.requests.storage"),
        (volume("v", accessModes=["RWO"]), "PersistentVolume v: spec.accessModes[0]"),
    ],
)
def test_bad_storage_is_named(broken, told):
    result = simulate([broken, user("p")])
    assert result.exit_code == 2
    assert told in result.stderr
