"""Causes outside the scheduler, and `pending`, on lists of objects."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.config import load_config
from berth.errors import InputError
from berth.questions import pending as pending_module
from berth.questions.pending import pending
from berth.questions.source import ObjectList
from berth.questions.why import why
from tests.builders import NOW, container, node, pod, read
from tests.whatif.asking import run

NODE = node("n1", "4")


def cluster(*items):
    objects = [read(item) if isinstance(item, dict) else item for item in items]
    return ObjectList(objects, load_config(None), NOW)


def ask(name, *items):
    return why(cluster(NODE, *items), name, None, None)


def with_status(manifest, **status):
    return manifest | {"status": status}


def unscheduled(message, reason="Unschedulable"):
    return [{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]


def owned(manifest, kind, name, minutes_ago=0):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
    created = (NOW - timedelta(minutes=minutes_ago)).isoformat()
    manifest["metadata"] |= {"ownerReferences": [owner], "creationTimestamp": created}
    return manifest


def workload(kind, name="web", cpu="1", failure=None, namespace="default", **spec):
    template = {"spec": {"containers": [container(requests={"cpu": cpu} if cpu else {})]}}
    condition = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    return {
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"template": template, **spec},
        "status": {"conditions": [condition | {"message": failure}] if failure else []},
    }


def quota(**hard):
    metadata = {"name": "team", "namespace": "default"}
    return {"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}


def stuck(state, part="containerStatuses", **fields):
    status = {part: [{"name": "main", "state": state, **fields}]}
    return with_status(pod("web", nodeName="n1"), **status)


VICTIM = with_status(
    pod("batch", "4", nodeName="n1"),
    conditions=[{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}],
)
VICTIM["metadata"]["deletionTimestamp"] = NOW.isoformat()
NOMINEE = with_status(pod("web", "4", priority=100), nominatedNodeName="n1")
PULL = {"waiting": {"reason": "ErrImagePull", "message": "app:9 not found"}}
KUBE_BIND = 'running Bind plugin "DefaultBinder": denied by policy'

CAUSES = {
    "a misspelled scheduler": (
        [pod("web", schedulerName="breth")],
        "no-such-scheduler",
        "Change schedulerName from 'breth' to 'berth'.",
    ),
    "a scheduler that is not installed, for a pod that is also too large": (
        [pod("web", "9", schedulerName="volcano")],
        "no-such-scheduler",
        "name one of these: berth and default-scheduler. It would then still wait",
    ),
    "a scheduler that has placed a pod exists, though its name is near another": (
        [pod("web", schedulerName="berth2"), pod("old", schedulerName="berth2", nodeName="n1")],
        None,
        "can take it now",
    ),
    "so does one that has refused the pod": (
        [with_status(pod("web", schedulerName="volcano"), conditions=unscheduled("no gang"))],
        None,
        "can take it now",
    ),
    "the API server's own condition for a gate is no scheduler's touch": (
        [with_status(pod("web", schedulerName="x"), conditions=unscheduled("", "SchedulingGated"))],
        "no-such-scheduler",
        "no scheduler answers to its schedulerName 'x'",
    ),
    "an image that cannot be pulled": (
        [stuck(PULL)],
        "not-starting",
        "scheduling is not the problem; container main cannot pull its image (ImagePullBackOff: "
        "app:9 not found)",
    ),
    "an init container between two crashes": (
        [stuck({"running": {}}, "initContainerStatuses", restartCount=3)],
        "not-starting",
        "container main keeps failing",
    ),
    "a container that is being created is no fault": (
        [stuck({"waiting": {"reason": "ContainerCreating"}})],
        None,
        "n1",
    ),
    "kube-scheduler's refused Binding": (
        [with_status(pod("web"), conditions=unscheduled(KUBE_BIND, "SchedulerError"))],
        "bind-refused",
        "was refused: denied by policy.",
    ),
    "room is being made": (
        [NOMINEE, VICTIM],
        "preempting",
        "on n1 by preempting default/batch (priority 0, against its 100; inferred from",
    ),
    "a running pod with a field that Berth cannot evaluate": (
        [replace(read(pod("web", nodeName="n1")), phase="Running", unsupported=("spec.new",))],
        None,
        "Berth cannot tell whether it fits there, because it cannot evaluate spec.new.",
    ),
}


@pytest.mark.parametrize("name", CAUSES)
def test_a_pods_cause(name):
    items, code, words = CAUSES[name]
    found = ask("web", *items)
    assert (found.diagnosis and found.diagnosis.code) == code
    assert words in found.answer
    listed = pending(cluster(NODE, *items), None, timedelta())
    for group in (*listed.diagnoses, *listed.others):
        assert (group.diagnosis, group.advice) == (found.diagnosis, found.advice)


def test_a_pod_that_does_not_start_is_shown_no_scores():
    found = ask("web", node("n2"), stuck(PULL))
    assert found.comparison is None
    assert found.advice.commands == ("kubectl -n default describe pod web",)


def test_a_victim_in_a_dump_names_the_pod_that_is_nominated_for_its_node():
    assert "to make room for default/web (priority 100," in ask("batch", NOMINEE, VICTIM).answer


FORBIDDEN = 'pods "web-abc-x" is forbidden: '
OVER = FORBIDDEN + "exceeded quota: team, requested: cpu=1500m, used: cpu=0, limited: cpu=1"
WORKLOADS = {
    "the refusal's amounts count, since they include a LimitRange's defaults": (
        [workload("Deployment", cpu=None, replicas=2, failure=OVER), quota(cpu="1")],
        "quota",
        "Raise cpu to 3 in ResourceQuota team",
    ),
    "a ReplicaSet stands in for a Deployment that was not read": (
        [owned(workload("ReplicaSet", "web-abc", failure=OVER), "Deployment", "web")],
        "quota",
        "its pod cannot be created: exceeded quota: team",
    ),
    "a rollout that cannot surge": (
        [
            workload("Deployment", failure=OVER),
            owned(
                pod("p", labels={"pod-template-hash": "a"}, nodeName="n1"), "ReplicaSet", "web-a"
            ),
        ],
        "quota",
        "its rollout cannot create a pod",
    ),
    "a quota that wants requests": (
        [workload("Deployment", failure=FORBIDDEN + "failed quota: team: must specify cpu for: c")],
        "quota",
        "add a LimitRange",
    ),
    "another refusal is not called a quota": (
        [workload("Deployment", failure=FORBIDDEN + 'violates PodSecurity "restricted:latest"')],
        "creation-refused",
        "cannot be created: violates PodSecurity",
    ),
    "no quota explains it": (
        [workload("StatefulSet"), quota(cpu="8")],
        "cannot-tell",
        "Berth cannot tell why",
    ),
    "a suspended Job is not blamed on a quota": (
        [workload("Job", suspend=True), quota(cpu="0")],
        "suspended",
        "spec.suspend",
    ),
    "scaled to nothing": ([workload("Deployment", replicas=0)], None, "scaled to 0"),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workloads_cause(name):
    items, code, words = WORKLOADS[name]
    found = ask(f"{items[0]['kind'].replace('ReplicaSet', 'Deployment')}/web", *items)
    assert (found.diagnosis and found.diagnosis.code) == code
    assert words in found.answer


def test_a_workload_with_no_pods_is_looked_up_like_any_other():
    both = [workload("Deployment", namespace=namespace) for namespace in "ab"]
    with pytest.raises(InputError, match="several namespaces; there are a/deploy/web and b/"):
        ask("deploy/web", *both)
    with pytest.raises(InputError, match="the nearest: a/deploy/web"):
        ask("a/deploy/wbe", *both)


def test_pending_groups_by_workload_and_cause_and_judges_each_shape_once(monkeypatch):
    def replica(name, index, minutes_ago, **spec):
        labels = {"apps.kubernetes.io/pod-index": str(index)}
        made = pod(f"{name}-{index}", "9", labels=labels, **spec)
        return owned(made, "StatefulSet", name, minutes_ago)

    source = cluster(
        NODE,
        *(replica("db", index, 10 - index) for index in range(8)),
        replica("db", 8, 20, schedulerName="breth"),
        replica("web", 0, 1, namespace="shop"),
        pod("running", nodeName="n1"),
    )
    judged, diagnose = [], pending_module.diagnose
    monkeypatch.setattr(pending_module, "diagnose", lambda *a: judged.append(a) or diagnose(*a))

    def groups(namespace=None, minutes=0):
        found = pending(source, namespace, timedelta(minutes=minutes))
        assert found.count == sum(len(group.pods) for group in found.diagnoses)
        return [(g.name, g.pods[0].pod.name, len(g.pods)) for g in found.diagnoses]

    assert groups() == [("sts/db", "db-8", 1), ("sts/db", "db-0", 8), ("sts/web", "web-0", 1)]
    assert len(judged) == 3
    assert groups(minutes=9) == [("sts/db", "db-8", 1), ("sts/db", "db-0", 2)]
    assert groups("shop") == [("sts/web", "web-0", 1)]


def test_pending_names_the_scheduler_of_a_pod_that_fits():
    text = run([node("n"), pod("p", schedulerName="default-scheduler")], "pending", "-A").stdout
    assert "A node can take it, but default-scheduler has not bound it yet." in text
