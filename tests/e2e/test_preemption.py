"""Preemption through the whole system, with a victim that takes its time to leave."""

from berth.client import Client
from tests.builders import NODES, PODS, node, pod
from tests.e2e.cluster_views import events, node_of, wait_bound, wait_refused
from tests.recorder.rig import berth
from tests.rig import wait_until
from tests.rig.up import Up


def test_a_victim_is_marked_and_deleted_and_its_room_goes_to_the_preemptor(
    tmp_path, api_server, kube
):
    urgent = {"metadata": {"name": "urgent"}, "value": 1000}
    kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
    kube.create_many(NODES, [node("open", "1"), node("guarded", "1")])
    kube.create(PODS, pod("victim", "1", nodeName="open"))
    kube.create(PODS, pod("protected", "1", labels={"app": "db"}, nodeName="guarded"))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    kube.create(budgets, {"metadata": {"name": "db"}, "spec": budget})
    with Up(tmp_path, "--kubeconfig", api_server.kubeconfig) as up:
        kube.create(PODS, pod("ordinary", "1"))
        wait_refused(kube, "ordinary")
        preemptor = kube.create(PODS, pod("preemptor", "1", priorityClassName="urgent"))

        [preempted] = wait_until(lambda: events(kube, "Preempted"))
        assert preempted["regarding"]["name"] == "victim"
        assert preempted["note"] == f"Preempted by pod {preemptor['metadata']['uid']} on node open"
        victim = kube.get(f"{PODS}/victim")
        assert "deletionTimestamp" in victim["metadata"]
        [condition] = victim["status"]["conditions"]
        assert (condition["type"], condition["reason"]) == (
            "DisruptionTarget",
            "PreemptionByScheduler",
        )
        path = f"{PODS}/preemptor"
        assert wait_until(lambda: kube.get(path)["status"].get("nominatedNodeName")) == "open"
        assert node_of(kube, "preemptor") is None

        up.child("scheduling-core").kill()
        kube.delete(f"{PODS}/victim")
        assert wait_bound(kube, "preemptor") == "open"
        assert node_of(kube, "ordinary") is None
        assert "deletionTimestamp" not in kube.get(f"{PODS}/protected")["metadata"]

        client = Client(up.url)
        [decision] = wait_until(lambda: [d for d in client.decisions() if d.victims])
        assert (decision.nominated, str(*decision.victims)) == ("open", "default/victim")
        told = next(client.subscribe(since="1h", pod="victim"))
        assert (told.type, told.subject) == ("preempted", "default/victim")
        assert (told.data.decision, told.data.node) == (decision.id, "open")
        assert "preempts default/victim on open" in berth("history", "--server", up.url).stdout
