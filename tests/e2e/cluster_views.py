"""What a user would see with kubectl."""

from tests.builders import PODS
from tests.rig import wait_until


def node_of(kube, name):
    return kube.get(f"{PODS}/{name}")["spec"].get("nodeName")


def wait_bound(kube, name):
    return wait_until(lambda: node_of(kube, name), what=f"{name} to be bound")


def unscheduled_condition(pod):
    conditions = pod["status"].get("conditions", [])
    return next(
        (c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")), None
    )


def wait_refused(kube, name):
    return wait_until(
        lambda: unscheduled_condition(kube.get(f"{PODS}/{name}")), what=f"{name} to be refused"
    )


def events(kube, reason):
    path = "/apis/events.k8s.io/v1/namespaces/default/events"
    return kube.list(path, fieldSelector=f"reason={reason}")
