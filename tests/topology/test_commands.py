"""`berth topology`."""

import json

import yaml
from click.testing import CliRunner

from berth_cli.main import main


def berth(*arguments, node=None):
    flags = node.flags if node else {}
    variables = {f"BERTH_{name.upper()}": str(value) for name, value in flags.items()}
    return CliRunner().invoke(main, ["topology", *arguments], env=variables)


def test_a_scan_as_a_table(node):
    lines = [" ".join(line.split()) for line in berth("scan", node=node).output.splitlines()]
    assert lines[0] == "n1 has the policy single-numa-node, with container scope."
    assert "node-0 cpu 2 1 0" in lines
    assert "default/guaranteed node-0 cpu 1, memory 128Mi" in lines


def test_a_scan_as_json(node):
    report = json.loads(berth("scan", "-o", "json", node=node).stdout)
    assert (report["kind"], report["metadata"]["name"]) == ("NodeResourceTopology", "n1")


def test_without_a_kubelet_it_names_the_socket(node):
    node.stop()
    result = berth("scan", node=node)
    assert (result.exit_code, result.stdout) == (2, "")
    assert str(node.socket) in result.stderr


def test_a_bad_node_name_is_refused(node):
    result = berth("scan", "--node-name", "a/b", node=node)
    assert result.exit_code == 2
    assert "--node-name" in result.stderr


def test_the_definition_is_the_same_in_both_forms():
    assert yaml.safe_load(berth("crd").stdout) == json.loads(berth("crd", "-o", "json").stdout)
