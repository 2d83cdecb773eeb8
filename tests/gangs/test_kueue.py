"""What `why` and `pending` say of a job that Kueue holds back. No Kueue runs here."""

import pytest

from berth.explain.kueue import Queues
from berth.model.visibility import limited_to
from tests.builders import engine_with, node, pod
from tests.gangs.test_explaining import why
from tests.whatif.asking import manifest, run, template

GPU, KUEUE = "nvidia.com/gpu", "kueue.x-k8s.io/v1beta2"
TAINT = {"key": "gpu", "effect": "NoSchedule"}
NODES = [node(name, extra={GPU: "2"}, labels={"gpu": "a100"}, taints=[TAINT]) for name in "ab"]
USE = [{"name": "a100", "resources": [{"name": GPU, "total": 10, "borrowed": 2}]}]
QUOTA = [{"flavors": [{"name": "a100", "resources": [{"name": GPU, "nominalQuota": 8}]}]}]
QUEUES = [
    manifest(KUEUE, "LocalQueue", "research", {"clusterQueue": "gpus"}),
    manifest(KUEUE, "ClusterQueue", "gpus", {"resourceGroups": QUOTA})
    | {"status": {"flavorsReservation": USE}},
    manifest(
        KUEUE, "ResourceFlavor", "a100", {"nodeLabels": {"gpu": "a100"}, "tolerations": [TAINT]}
    ),
]
JOB = manifest("batch/v1", "Job", "train", {"suspend": True, "template": template()})
JOB["metadata"]["resourceVersion"] = "1"


def workload(count=4, owner=("Job", "train"), *, active=True, **status):
    pod_sets = [{"name": "main", "count": count, "template": template(extra={GPU: "1"})}]
    made = manifest(
        KUEUE, "Workload", "w", {"queueName": "research", "podSets": pod_sets, "active": active}
    )
    made["metadata"]["ownerReferences"] = [dict(zip(("kind", "name"), owner, strict=True))]
    return made | {"status": status}


def no_quota(reason, message="insufficient unused quota"):
    return [{"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}]


def test_a_suspended_job_waits_for_quota_and_would_fit_with_its_flavors_toleration():
    cluster = [*NODES, *QUEUES, JOB, workload(conditions=no_quota("WaitingForQuota"))]
    found = why(cluster, "job/train")
    assert found["answer"] == (
        "default/job/train lacks pods: Kueue has not admitted it: its Workload w in the queue "
        'research waits for quota ("insufficient unused quota"); ClusterQueue gpus has reserved '
        f"10 of its 8 {GPU} (flavor a100, 2 borrowed). Wait for Kueue to admit it, or ask the "
        "queue's owner. If it were admitted now with the flavor a100, the nodes could hold its "
        "4 pods."
    )
    assert "default/job/train  queued" in run(cluster, "pending", "-A").stdout


def test_a_namespaces_reader_is_not_told_what_the_whole_cluster_queue_uses():
    cluster = [*NODES, *QUEUES, JOB, workload(conditions=no_quota("WaitingForQuota"))]
    queues = Queues(engine_with(*cluster).ledger)
    [waiting] = queues.workloads.values()
    assert "has reserved 10 of its 8" in queues.diagnosis(waiting).text
    with limited_to(waiting.namespace):
        found = queues.diagnosis(waiting)
    assert found.text.endswith('waits for quota ("insufficient unused quota")')


def test_it_says_when_admission_would_not_be_enough():
    found = why([*NODES, *QUEUES, JOB, workload(5)], "job/train")
    assert (
        "Even if it were admitted now, the nodes could not hold it: it needs 5 pods, and 4 fit"
        in found["answer"]
    )
    assert found["advice"]["node"] is None


RESERVED = {"admission": {"clusterQueue": "gpus"}}
EVICTED = {"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"conditions": no_quota("ExceedsMaxQuota")}, "waiting cannot help"),
        ({"conditions": no_quota("SomethingNew", "see")}, 'for the reason SomethingNew ("see")'),
        ({"conditions": [EVICTED, *no_quota("Pending")]}, "it was evicted (PodsReadyTimeout)"),
        (
            RESERVED
            | {
                "admissionChecks": [
                    {"name": "prov", "state": "Retry"},
                    {"name": "b", "state": "Ready"},
                ]
            },
            "waits for the admission check prov (Retry)",
        ),
        ({"active": False}, "is deactivated"),
    ],
)
def test_each_reason_for_a_wait(fields, words):
    assert (
        words in why([*NODES, *QUEUES, JOB, workload(**fields)], "job/train")["diagnosis"]["text"]
    )


def test_a_job_of_a_kind_that_berth_does_not_watch_is_found_by_its_workload():
    found = why([*NODES, *QUEUES, workload(owner=("JobSet", "js"))], "jobset/js")
    assert found["diagnosis"]["code"] == "queued"


@pytest.mark.parametrize("link", ["owner", "label", "annotation"])
def test_a_gated_pod_is_never_told_to_remove_its_gate(link):
    gated = pod("p", "1", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    if link == "label":
        gated["metadata"]["labels"] = {"kueue.x-k8s.io/pod-group-name": "w"}
    elif link == "annotation":
        gated["metadata"]["annotations"] = {"kueue.x-k8s.io/workload": "w"}
    owner = ("Pod", "p" if link == "owner" else "another")
    found = why([*NODES, node("plain"), *QUEUES, gated, workload(1, owner)], "p")
    assert (found["diagnosis"]["code"], found["suggestion"]) == ("queued", None)
    assert "gate" not in found["advice"]["text"]


def test_an_admitted_pod_has_berths_own_answer_and_a_note_on_its_selector():
    admitted = [{"type": "Admitted", "status": "True"}]
    waiting = pod("p", "9", nodeSelector={"gpu": "a100"}, tolerations=[TAINT])
    found = why(
        [*NODES, *QUEUES, waiting, workload(1, ("Pod", "p"), conditions=admitted, **RESERVED)], "p"
    )
    assert found["diagnosis"]["code"] == "too-large"
    assert "Its nodeSelector gpu=a100 is that of the flavor a100" in found["notes"][0]
