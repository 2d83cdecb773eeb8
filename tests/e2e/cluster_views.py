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


def wait_refused(kube, name, saying=""):
    """`saying` passes over an earlier refusal, as of a pod that was seen before its node."""

    def refusal():
        condition = unscheduled_condition(kube.get(f"{PODS}/{name}"))
        return condition if condition and saying in condition["message"] else None

    return wait_until(refusal, what=f"{name} to be refused, saying {saying!r}")


def events(kube, reason, about=None):
    path = "/apis/events.k8s.io/v1/namespaces/default/events"
    named = f",regarding.name={about}" if about else ""
    return kube.list(path, fieldSelector=f"reason={reason}{named}")
