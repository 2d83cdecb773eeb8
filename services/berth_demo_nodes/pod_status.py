"""What a kubelet would report about a pod whose containers all do as they should."""

from datetime import datetime, timedelta

from berth_demo_nodes.objects import Object, timestamp

RUN_SECONDS = "berth.dev/run-seconds"
"""An annotation: how long a pod that is not restarted, such as a Job's, takes to finish."""
RUN_SECONDS_DEFAULT = 30


def next_status(pod: Object, now: datetime) -> Object | None:
    """A patch for the pod's status, or None when there is nothing new to report."""
    status = pod["status"]
    if has_ended(pod):
        return None
    if status["phase"] == "Running" and _has_finished(pod, now):
        ended = {"exitCode": 0, "reason": "Completed", "finishedAt": timestamp(now)}
        return _status(pod, now, "Succeeded", {"terminated": ended})
    # The node controller marks pods not ready when it has not heard from their node.
    if status["phase"] != "Running" or not is_ready(pod):
        return _status(pod, now, "Running", {"running": {"startedAt": _started(pod, now)}})
    return None


def has_ended(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_ready(pod_or_node: Object) -> bool:
    conditions = pod_or_node["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def _started(pod: Object, now: datetime) -> str:
    return str(pod["status"].get("startTime") or timestamp(now))


def _has_finished(pod: Object, now: datetime) -> bool:
    if pod["spec"]["restartPolicy"] == "Always":
        return False
    asked = pod["metadata"].get("annotations", {}).get(RUN_SECONDS, "")
    seconds = float(asked) if asked.isdecimal() else RUN_SECONDS_DEFAULT
    return (now - datetime.fromisoformat(_started(pod, now))) / timedelta(seconds=1) >= seconds


def _status(pod: Object, now: datetime, phase: str, state: Object) -> Object:
    running = phase == "Running"
    holds = {"Initialized": True, "ContainersReady": running, "Ready": running}
    initialised = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    return {
        "phase": phase,
        "startTime": _started(pod, now),
        "conditions": [
            {"type": name, "status": str(true), "lastTransitionTime": timestamp(now)}
            for name, true in holds.items()
        ],
        "initContainerStatuses": [
            _container_status(container, state if _is_sidecar(container) else initialised)
            for container in pod["spec"].get("initContainers", [])
        ],
        "containerStatuses": [
            _container_status(container, state) for container in pod["spec"]["containers"]
        ],
    }


def _is_sidecar(container: Object) -> bool:
    return container.get("restartPolicy") == "Always"


def _container_status(container: Object, state: Object) -> Object:
    running = "running" in state
    return {
        "name": container["name"],
        "image": container["image"],
        "ready": running,
        "started": running,
        "state": state,
    }
