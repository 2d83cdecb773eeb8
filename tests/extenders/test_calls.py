"""What is sent to an extender, and what its replies do to a decision."""

import json

import pytest
from click.testing import CliRunner

from berth_cli.main import main
from tests.builders import node, pod
from tests.extenders.server import HANG_UP, pass_all, write_config
from tests.rig import free_port

CLUSTER = [node("a"), node("b"), node("c"), pod("p", "1")]
FULL = [
    *(node(name, "1") for name in "ab"),
    pod("on-a", "1", nodeName="a", priority=1),
    pod("on-b", "1", nodeName="b", priority=2),
    pod("p", "1", priority=9),
]


def entry(extender, verb="filter", **fields):
    named = {"urlPrefix": extender.url, f"{verb}Verb": verb}
    return {**named, "nodeCacheCapable": True, "weight": 1, **fields}


BAD_FILTERS = {
    "a status other than 200": (500, "it answered filter with status 500"),
    "a redirect": (307, "status 307"),
    "a dropped connection": (HANG_UP, "the connection broke"),
    "an error of its own": ({"error": "no\0 GPU\ud800\nmap"}, "no  GPU\ufffd map"),
    "an endless error": ({"Error": "x" * 10**6}, "x" * 500 + " ..."),
    "an empty body": (b"", "not JSON"),
    "a web page": (b"<html>\xff", "not JSON"),
    "bottomless nesting": (b'{"a":' + b"[" * 10**5, "not JSON"),
    "a list for an object": ([], "makes no sense: the body"),
    "numbers for names": ({"NodeNames": [1]}, "makes no sense: NodeNames"),
    "a node that was not offered": ({"NodeNames": ["a", "z"]}, "node 'z', which was not offered"),
    "a whole node that was not offered": (
        {"Nodes": {"items": [{"metadata": {"name": "z"}}]}},
        "node 'z', which was not offered",
    ),
    "too many entries": ({"NodeNames": ["a"] * 50_001}, "length <= 50000"),
    "too many bytes": (b" " * 9 * 2**20, "larger than 8 MiB"),
}


@pytest.mark.parametrize("name", BAD_FILTERS)
def test_a_bad_reply_is_an_error_unless_the_extender_is_ignorable(name, extender, simulate):
    answer, message = BAD_FILTERS[name]
    extender.verbs["filter"] = lambda _: answer
    [decision] = simulate(CLUSTER, entry(extender))
    assert decision["outcome"] == "error"
    assert decision["message"].startswith(f"extender {extender.url} failed to filter: ")
    assert message in decision["message"]
    [decision] = simulate(CLUSTER, entry(extender, ignorable=True))
    assert (decision["outcome"], decision["feasible"]) == ("scheduled", 3)
    assert message in decision["extender_replies"][0]["error"]


def test_one_that_is_slow_or_down_is_an_error(extender, simulate):
    extender.verbs["filter"] = extender.slowly(pass_all)
    [slow] = simulate(CLUSTER, entry(extender, httpTimeout="300ms"))
    [down] = simulate(CLUSTER, entry(extender, urlPrefix=f"http://127.0.0.1:{free_port()}"))
    assert slow["message"].endswith("failed to filter: no answer within 0.3s")
    assert down["message"].endswith("failed to filter: connection refused")


FILTERS = {
    "keys match in any case": (
        {"nodenames": ["b"], "failedNodes": {"a": "hot", "c": "hot"}, "other": 1},
        "b",
        {"hot": 2},
    ),
    "whole nodes count if there are no names": (
        {"NodeNames": None, "nodes": {"Items": [{"Metadata": {"Name": "c"}}]}},
        "c",
        {"node(s) were left out by extender URL": 2},
    ),
    "reasons reject no node that was passed, and strangers are dropped": (
        {"NodeNames": ["a"], "FailedNodes": dict.fromkeys("abcz", "hot")},
        "a",
        {"hot": 2},
    ),
    "unresolvable wins": (
        {"FailedNodes": dict.fromkeys("abc", "hot"), "FailedAndUnresolvableNodes": {"a": "old"}},
        None,
        {"hot": 2, "old": 1},
    ),
    "escapes are read as they are meant": (
        {"FailedNodes": {"a": "\\ud800", "b": "\U0001f525", "c": "x\0\udc00"}},
        None,
        {"\\ud800": 1, "\U0001f525": 1, "x \ufffd": 1},
    ),
    "null passes nothing": (None, None, {"node(s) were left out by extender URL": 3}),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filter(name, extender, simulate):
    answer, chosen, reasons = FILTERS[name]
    extender.verbs["filter"] = lambda _: answer
    [decision] = simulate(CLUSTER, entry(extender))
    expected = {reason.replace("URL", extender.url): count for reason, count in reasons.items()}
    assert (decision["node"], decision["reasons"]) == (chosen, expected)


def test_distinct_reasons_are_bounded(extender, simulate):
    extender.verbs["filter"] = lambda request: {"FailedNodes": {n: n for n in request["NodeNames"]}}
    [decision] = simulate([*(node(f"n{i}") for i in range(250)), pod("p")], entry(extender))
    assert (len(decision["reasons"]), sum(decision["reasons"].values())) == (201, 250)


def test_each_filter_sees_the_survivors_and_none_sees_an_empty_list(extender, simulate):
    extender.verbs.update(one=lambda _: {"NodeNames": ["a", "b"]}, two=lambda _: {}, three=pass_all)
    simulate(CLUSTER, *(entry(extender, filterVerb=verb) for verb in extender.verbs))
    offers = [(verb, request["NodeNames"]) for verb, request in extender.requests]
    assert offers == [("one", ["a", "b", "c"]), ("two", ["a", "b"])]


def test_only_pods_with_a_managed_resource_are_sent(extender, simulate):
    extender.verbs["filter"] = pass_all
    managed = [{"name": "a.io/gpu", "ignoredByScheduler": True}]
    manifests = [*CLUSTER, pod("q", extra={"a.io/gpu": "1"})]
    plain, wanting = simulate(manifests, entry(extender, managedResources=managed, bindVerb="bind"))
    assert [request["Pod"]["metadata"]["name"] for _, request in extender.requests] == ["q"]
    assert "binding_extender" not in plain
    assert (wanting["outcome"], wanting["binding_extender"]) == ("scheduled", extender.url)


def test_scores_are_weighted_and_unknown_hosts_dropped(extender, simulate):
    scores = [{"host": "b", "score": 7}, {"Host": "z", "Score": 9}, {"Host": "a", "Score": 1}]
    extender.verbs["prioritize"] = lambda _: scores
    [decision] = simulate(CLUSTER, *(entry(extender, "prioritize", weight=w) for w in (1, 2)))
    given = [(found["node"], found["scores"][extender.url]) for found in decision["candidates"]]
    assert given == [("b", 210), ("a", 30), ("c", 0)]
    assert decision["extender_replies"][0]["scores"] == {"a": 1, "b": 7}


@pytest.mark.parametrize("score", [1.5, "7", 10**7, -(10**30), True])
def test_a_failed_prioritize_has_no_say_but_shows_in_the_decision(score, extender, simulate):
    extender.verbs["prioritize"] = lambda _: [{"Host": "a", "Score": score}]
    [decision] = simulate(CLUSTER, entry(extender, "prioritize"))
    assert extender.url not in decision["candidates"][0]["scores"]
    assert "makes no sense: Score" in decision["extender_replies"][0]["error"]


def test_returning_whole_nodes_does_not_make_them_look_empty(extender, simulate):
    extender.verbs["filter"] = pass_all
    cluster = [node("n1", "8"), node("n2", "8"), pod("old", "6", nodeName="n1"), pod("p", "1")]
    [alone] = simulate(cluster)
    [extended] = simulate(cluster, entry(extender, nodeCacheCapable=False))
    assert len(extender.sent_to("filter")[0]["Nodes"]["items"]) == 2
    assert (extended["node"], extended["candidates"]) == ("n2", alone["candidates"])
    assert alone["candidates"][0]["total"] > alone["candidates"][1]["total"]


PREEMPTIONS = {
    "the reply replaces the candidates": (lambda offer: {"b": offer["b"]}, "b", ""),
    "its count of violations is believed": (
        lambda offer: offer | {"a": offer["a"] | {"NumPDBViolations": 1}},
        "b",
        "",
    ),
    "none may be left": (lambda _: None, None, "preemption: no candidate node for preemption"),
    "an unknown node": (lambda offer: {"z": offer["a"]}, None, "node 'z', which was not offered"),
    "a victim from elsewhere": (lambda offer: {"b": offer["a"]}, None, "not on the node 'b'"),
    "no victims": (lambda _: {"b": {"Pods": []}}, None, "node 'b' with no victims"),
}


@pytest.mark.parametrize("name", PREEMPTIONS)
def test_preempt(name, extender, simulate):
    choose, nominated, message = PREEMPTIONS[name]
    key = "NodeNameToMetaVictims"
    extender.verbs["preempt"] = lambda request: {key: choose(request[key])}
    [decision] = simulate(FULL, entry(extender, "preempt"))
    assert decision.get("nominated") == nominated
    assert decision["message"].endswith(message)


def test_an_ignorable_extenders_bad_victims_are_passed_over(extender, simulate):
    key = "NodeNameToMetaVictims"
    extender.verbs["preempt"] = lambda request: {key: {"b": request[key]["a"]}}
    [decision] = simulate(FULL, entry(extender, "preempt", ignorable=True))
    assert decision["nominated"] == "a"
    assert "not on the node 'b'" in decision["extender_replies"][0]["error"]


def test_simulate_sends_a_workloads_annotations_and_real_numbers(extender, simulate):
    extender.verbs["filter"] = pass_all
    metadata = {"labels": {"app": "web"}, "annotations": {"a.io/wish": "1"}}
    template = {"metadata": metadata, "spec": pod("", "250m", priority=3)["spec"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    workload = {"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    simulate([node("a"), workload], entry(extender))
    sent = extender.sent_to("filter")[0]["Pod"]
    assert (sent["metadata"]["annotations"], sent["spec"]["priority"]) == ({"a.io/wish": "1"}, 3)
    assert sent["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "250m"}


def test_simulate_calls_none_unless_asked_and_says_so(extender, tmp_path):
    config = write_config(tmp_path / "config.json", entry(extender))
    result = CliRunner().invoke(main, ["simulate", "-", "--config", config], json.dumps(CLUSTER))
    assert (result.exit_code, extender.requests) == (0, [])
    assert "extenders are left out; --call-extenders calls them" in result.stderr
