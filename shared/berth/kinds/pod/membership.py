"""Reads and writes the field, label or annotations by which a pod names its gang."""

from typing import NamedTuple

from berth.kinds.kind import omit_empty
from berth.kinds.pod.wire import WirePod
from berth.model.gang import (
    TOPOLOGY_PREFERRED,
    TOPOLOGY_REQUIRED,
    CoschedulingPodGroup,
    PodGroup,
    VolcanoPodGroup,
)
from berth.model.limits import LABEL_KEY_MAX
from berth.model.pod import Membership, Pod

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_TASK = "volcano.sh/task-spec"
KOORDINATOR_NAME = "gang.scheduling.koordinator.sh/name"
KOORDINATOR_MINIMUM = "gang.scheduling.koordinator.sh/min-available"

_UNSUPPORTED = (
    "gang.scheduling.koordinator.sh/groups",
    "gang.scheduling.koordinator.sh/network-topology-spec",
)
_ANNOTATIONS = (
    *(VOLCANO_GROUP, VOLCANO_TASK, KOORDINATOR_NAME, KOORDINATOR_MINIMUM),
    *(TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED, *_UNSUPPORTED),
)


class Read(NamedTuple):
    gang: Membership | None = None
    unsupported: tuple[str, ...] = ()


_NO_GANG = Read()


def read_membership(wire: WirePod, annotations: dict[str, str]) -> Read:
    """Takes what it reads out of `annotations`."""
    label, own = wire.metadata.labels.get(COSCHEDULING_LABEL), wire.spec.scheduling_group
    if not (annotations or label or own):
        return _NO_GANG
    found = {key: annotations.pop(key, "").strip()[:LABEL_KEY_MAX] for key in _ANNOTATIONS}
    unsupported = [_field(key) for key in _UNSUPPORTED if found[key] not in ("", "[]")]
    names = (
        (PodGroup.__name__, own.pod_group_name if own else ""),
        ("", found[KOORDINATOR_NAME]),
        (CoschedulingPodGroup.__name__, label),
        (VolcanoPodGroup.__name__, found[VOLCANO_GROUP]),
    )
    if own and not own.pod_group_name:
        unsupported.append("spec.schedulingGroup")
    for kind, name in names:
        if name:
            gang = Membership(
                name,
                kind,
                minimum="" if kind else found[KOORDINATOR_MINIMUM],
                task=found[VOLCANO_TASK] if kind == VolcanoPodGroup.__name__ else "",
                topology_required=found[TOPOLOGY_REQUIRED],
                topology_preferred=found[TOPOLOGY_PREFERRED],
            )
            return Read(gang, tuple(unsupported))
    if found[TOPOLOGY_REQUIRED]:
        unsupported.append(f"{_field(TOPOLOGY_REQUIRED)} on a pod that is in no gang")
    return Read(None, tuple(unsupported))


def membership_annotations(pod: Pod) -> dict[str, str]:
    """Berth stores only that an unsupported one is set, so its value is made up."""
    keys = (*_UNSUPPORTED, TOPOLOGY_REQUIRED)
    held = {k: "unknown" for k in keys if any(f.startswith(_field(k)) for f in pod.unsupported)}
    if (gang := pod.gang) is None:
        return held
    written = {
        KOORDINATOR_NAME: "" if gang.kind else gang.name,
        KOORDINATOR_MINIMUM: gang.minimum,
        VOLCANO_GROUP: gang.name if gang.kind == VolcanoPodGroup.__name__ else "",
        VOLCANO_TASK: gang.task,
        TOPOLOGY_REQUIRED: gang.topology_required,
        TOPOLOGY_PREFERRED: gang.topology_preferred,
    }
    return held | omit_empty(**written)


def _field(annotation: str) -> str:
    return f"metadata.annotations[{annotation}]"
