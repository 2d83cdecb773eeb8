"""The names by which users refer to a pod or to a workload."""

from typing import NamedTuple

from berth.errors import InputError
from berth.model.workload import Workload as Workload
from berth.model.workload import workload_of as workload_of

POD_GROUP = "PodGroup"
"""As a target's kind, it stands for a gang of any format."""

OPERATED_KINDS = (
    *("JobSet", "LeaderWorkerSet", "RayCluster", "RayJob", "RayService", "SparkApplication"),
    *("MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"),
)

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
    "CronJob": "cj",
    "VirtualMachineInstance": "vmi",
    POD_GROUP: "podgroup",
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_NAMES.items()
    for spelling in (short, kind.lower(), f"{kind.lower()}s")
} | dict.fromkeys(("vm", "virtualmachine", "virtualmachines"), "VirtualMachineInstance")
_KINDS |= dict.fromkeys(("pg", "gang"), POD_GROUP) | {"lws": "LeaderWorkerSet", "vcjob": "Job"}
_KINDS |= {kind.lower() + s: kind for kind in OPERATED_KINDS for s in ("", "s")}
_KIND_LIST = ", ".join(list(_SHORT_NAMES.values())[1:])


class Target(NamedTuple):
    """A pod or a workload, named as on the command line."""

    namespace: str | None
    kind: str
    name: str

    def __str__(self) -> str:
        kind = None if self.kind == "Pod" else _SHORT_NAMES.get(self.kind, self.kind)
        return "/".join(filter(None, (self.namespace, kind, self.name)))


def parse_target(text: str, namespace: str | None) -> list[Target]:
    """Every way to read what the user typed: in `job/x`, `job` is a kind or a namespace."""
    *prefixes, name = text.split("/")
    kind = _KINDS.get(prefixes[-1].lower().partition(".")[0]) if prefixes else None
    if not (name and all(prefixes)) or len(prefixes) > (2 if kind else 1):
        raise InputError(f"{text!r} is not [NAMESPACE/]POD or [NAMESPACE/]KIND/NAME ({_KIND_LIST})")
    targets = []
    if kind:
        targets.append(Target(prefixes[0] if len(prefixes) == 2 else namespace, kind, name))
    if len(prefixes) < 2:
        targets.append(Target(prefixes[0] if prefixes else namespace, "Pod", name))
    agreeing = [target for target in targets if namespace in (None, target.namespace)]
    if not agreeing:
        kinds = "" if kind else f", and {prefixes[0]!r} is not a supported kind ({_KIND_LIST})"
        raise InputError(f"{text!r} is not in the namespace {namespace!r}{kinds}")
    return agreeing
