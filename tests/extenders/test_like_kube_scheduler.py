"""One extender serves the real kube-scheduler and then Berth, on the same API server."""

import pytest

from tests.builders import NODES, PODS, node, pod
from tests.e2e.cluster_views import wait_bound, wait_refused
from tests.extenders.server import ExtenderServer, binding_through, write_config
from tests.rig import wait_until
from tests.rig.kube_scheduler import KubeScheduler
from tests.rig.services import Scheduling

VERBS = {f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")}
# DynamicResources, which Berth lacks, adds words of its own to every refusal.
PROFILE = {
    "schedulerName": "berth",
    "plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}},
}
SCORES = {"a": 1, "b": 9, "c": 5}
# The two runs make their pods at different times, and only Berth's have a decision.
PER_RUN = ("creationTimestamp", "resourceVersion", "lastTransitionTime", "berth.dev/decision")
# kube-scheduler's informers drop these from objects.
TRIMMED = ("managedFields", "kind", "apiVersion")


def offered(request):
    return request["NodeNames"] or [item["metadata"]["name"] for item in request["Nodes"]["items"]]


def filter_by_annotation(request):
    wanted = request["Pod"]["metadata"]["annotations"]["example.com/nodes"]
    kept = [name for name in offered(request) if name in wanted]
    failed = {"FailedNodes": {name: "not wanted" for name in offered(request) if name not in kept}}
    if request["NodeNames"]:
        return {"NodeNames": kept, **failed}
    items = [item for item in request["Nodes"]["items"] if item["metadata"]["name"] in kept]
    return {"Nodes": {"items": items}, **failed}


def prioritize(request):
    return [{"Host": name, "Score": SCORES[name]} for name in offered(request)]


def preempt_only_on_c(request):
    victims = (request["NodeNameToMetaVictims"] or request["NodeNameToVictims"])["c"]
    uids = [{"UID": item.get("UID") or item["metadata"]["uid"]} for item in victims["Pods"]]
    return {"NodeNameToMetaVictims": {"c": {"Pods": uids, "NumPDBViolations": 0}}}


def scenario(kube, extender):
    """The outcomes, and the distinct requests by verb."""
    names_by_uid = {}

    def create(name, cpu, nodes, **spec):
        manifest = pod(name, cpu, terminationGracePeriodSeconds=0, **spec)
        manifest["metadata"]["annotations"] = {"example.com/nodes": nodes}
        manifest["spec"]["containers"][0]["env"] = [{"name": "WHOLE", "value": "object"}]
        names_by_uid[kube.create(PODS, manifest)["metadata"]["uid"]] = name
        return name

    outcomes = {"refused": wait_refused(kube, create("refused", "1", ""))["message"]}
    kube.delete(f"{PODS}/refused")
    for name, nodes in {"first": "ac", "second": "abc", "third": "abc"}.items():
        spec = {"priorityClassName": "low"} if name == "first" else {}
        outcomes[name] = wait_bound(kube, create(name, "3", nodes, **spec))
    outcomes["urgent"] = wait_bound(kube, create("urgent", "3", "abc", priorityClassName="high"))
    outcomes["left"] = sorted(item["metadata"]["name"] for item in kube.list(PODS))
    requests = {}
    for verb, request in extender.requests:
        if "Pod" in request:
            # A retry differs by what the scheduler has written to the pod's status since.
            del request["Pod"]["status"]
        if (request := comparable(request, names_by_uid)) not in requests.setdefault(verb, []):
            requests[verb].append(request)
    return outcomes, requests


def comparable(value, names_by_uid):
    if isinstance(value, dict):
        return {
            key: comparable(inner, names_by_uid)
            for key, inner in value.items()
            if key not in (*PER_RUN, *TRIMMED)
        }
    if isinstance(value, list):
        return sorted((comparable(inner, names_by_uid) for inner in value), key=str)
    return names_by_uid.get(value, value)


@pytest.mark.parametrize("cache_capable", [True, False], ids=["names", "whole objects"])
def test_both_send_the_same_requests_and_place_alike(
    cache_capable, tmp_path, api_server, nats_server, kube
):
    for name in SCORES:
        kube.create(NODES, node(name))
    for name, value in {"low": 1, "high": 9}.items():
        priority_class = {"metadata": {"name": name}, "value": value}
        kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority_class)
    verbs = {"filter": filter_by_annotation, "prioritize": prioritize, "preempt": preempt_only_on_c}
    with ExtenderServer(**verbs, bind=binding_through(kube)) as extender:
        entry = {"urlPrefix": f"{extender.url}/", "weight": 5, "nodeCacheCapable": cache_capable}
        config = {"profiles": [PROFILE], "extenders": [entry | VERBS]}
        with KubeScheduler(tmp_path, api_server, config):
            their_outcomes, their_requests = scenario(kube, extender)
        kube.delete(PODS)
        wait_until(lambda: not kube.list(PODS))
        extender.requests.clear()
        file = write_config(tmp_path / "config.json", **config)
        with Scheduling(tmp_path, nats_server, api_server, config=file):
            outcomes, requests = scenario(kube, extender)
    assert outcomes == their_outcomes
    # Left to themselves, both would evict a pod of priority 0, from a or b.
    assert [outcomes[name] for name in ("first", "second", "third", "urgent")] == [*"cbac"]
    for verb in VERBS.values():
        assert requests[verb] == their_requests[verb]
