"""What a pod or a node says against being moved or removed, by the autoscalers' own rules."""

from berth.model.node import Node
from berth.model.pod import Pod

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_LOCAL_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_KARPENTERS = (_DO_NOT_DISRUPT, "karpenter.sh/do-not-evict")

POD_ANNOTATIONS = (SAFE_TO_EVICT, SAFE_LOCAL_VOLUMES, *_KARPENTERS)
NODE_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    _DO_NOT_DISRUPT,
    "karpenter.sh/do-not-consolidate",
)
_VALUE_LENGTH_MAX = 1024


def take_annotations(annotations: dict[str, str], keys: tuple[str, ...]) -> dict[str, str]:
    """Moves those keys out of `annotations`."""
    return {key: annotations.pop(key)[:_VALUE_LENGTH_MAX] for key in keys if key in annotations}


def is_marked_safe(pod: Pod) -> bool:
    return pod.eviction_annotations.get(SAFE_TO_EVICT, "").lower() == "true"


def annotation_against_eviction(pod: Pod) -> str | None:
    """As key=value."""
    given = pod.eviction_annotations
    if given.get(SAFE_TO_EVICT, "").lower() == "false":
        return f"{SAFE_TO_EVICT}=false"
    return _first_set(given, _KARPENTERS)


def annotation_against_removal(node: Node) -> str | None:
    return _first_set(node.removal_annotations, NODE_ANNOTATIONS)


def _first_set(given: dict[str, str], keys: tuple[str, ...]) -> str | None:
    """Any value but false counts, since to guess wrongly the other way would evict a pod."""
    return next((f"{k}={given[k]}" for k in keys if given.get(k, "false").lower() != "false"), None)


def local_storage(pod: Pod) -> str | None:
    """Such as "the emptyDir cache": a volume whose data a move would lose, unless marked safe."""
    if is_marked_safe(pod):
        return None
    safe = pod.eviction_annotations.get(SAFE_LOCAL_VOLUMES, "").split(",")
    kinds = {"emptyDir": pod.empty_dirs, "hostPath": pod.host_paths}
    found = (f"the {kind} {name}" for kind in kinds for name in kinds[kind] if name not in safe)
    return next(found, None)


def is_node_agent(pod: Pod) -> bool:
    """Whether it is a DaemonSet's pod, or a static one, whose controller is its node."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")
