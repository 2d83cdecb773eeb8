"""Workloads that operators define: where each kind keeps its pod templates and their counts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from berth.errors import InputError
from berth.files.documents import Document, as_boolean
from berth.kinds.pod.membership import KOORDINATOR_MINIMUM, KOORDINATOR_NAME
from berth.manifests import wire
from berth.manifests.manifest import Json, Manifest, dig, read_as
from berth.model.gang import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from berth.model.pod import Pod
from berth.model.workload import Workload, workload_of

Value = TypeVar("Value")

ROLLOUT = "Rollout"
"""Argo's. It makes ReplicaSets as a Deployment does, so `Controllers` expands it."""
ROLLOUT_HASH_LABEL = "rollouts-pod-template-hash"
SCALED_OBJECT = "ScaledObject"
"""KEDA's autoscaler."""

_LEADER_SET = "leaderworkerset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_JOB_SET = "jobset.sigs.k8s.io/"
_RAY_GANG = "ray.io/gang-scheduling-enabled"
_GANG_SCHEDULERS = ("volcano", "scheduler-plugins-scheduler", "koord-scheduler")

# The resources of the containers that KubeRay adds.
_RAY_AUTOSCALER: Json = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_RAY_SUBMITTER = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}

EXCLUSIVE_TOPOLOGY = (f"alpha.{_JOB_SET}exclusive-topology", f"{_LEADER_SET}exclusive-topology")
"""Annotations for which an operator's webhook gives each group a domain of its own."""


class Role(NamedTuple):
    """The pods of a workload that come from one template."""

    name: str
    template: wire.Template
    field: str
    """The template's path."""
    groups: int
    group_size: int = 1


class Fields(NamedTuple):
    """Part of an object. An error names the field by its whole path."""

    content: Any
    path: str

    def at(self, path: str) -> "Fields":
        content = self.read(Json, {})
        return Fields(dig(content, *path.split(".")), f"{self.path}.{path}")

    def read(self, kind: type[Value], default: Value | None = None) -> Value:
        if self.content is None:
            if default is None:
                raise InputError(f"{self.path} is missing")
            return default
        try:
            return read_as(self.content, kind)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error

    def count(self, path: str, default: int = 1) -> int:
        return self.at(path).read(wire.Count, default)

    def each(self, path: str) -> list["Fields"]:
        items = self.at(path).read(list[Json], [])
        return [Fields(item, f"{self.path}.{path}[{index}]") for index, item in enumerate(items)]

    def role(self, name: str, groups: int, group_size: int = 1, at: str = "template") -> Role:
        template = self.at(at)
        return Role(name, template.read(wire.Template), f"{template.path}.", groups, group_size)


def _job_set(spec: Fields) -> Iterator[Role]:
    for job in spec.each("replicatedJobs"):
        inner = job.at("template.spec")
        parallelism = inner.count("parallelism")
        size = min(parallelism, inner.count("completions", parallelism))
        yield inner.role(job.at("name").read(str), job.count("replicas"), size)


def _leader_worker_set(spec: Fields) -> Iterator[Role]:
    group, groups = spec.at("leaderWorkerTemplate"), spec.count("replicas")
    leader = "leaderTemplate" if group.at("leaderTemplate").content else "workerTemplate"
    yield group.role("leader", groups, 1, leader)
    yield group.role("worker", groups, max(group.count("size") - 1, 0), "workerTemplate")


def _ray_cluster(spec: Fields) -> Iterator[Role]:
    head = spec.at("headGroupSpec").role("headgroup", 1)
    if as_boolean(spec.at("enableInTreeAutoscaling").content) is True:
        resources = spec.at("autoscalerOptions.resources").read(Json, _RAY_AUTOSCALER)
        given = spec.at("headGroupSpec.template.spec.containers").read(list[Json])
        sidecar = {"name": "autoscaler", "resources": resources}
        head.template.spec = head.template.spec | {"containers": [*given, sidecar]}
    yield head
    for group in spec.each("workerGroupSpecs"):
        wanted = max(group.count("replicas", 0), group.count("minReplicas", 0))
        groups = (
            0 if is_suspended(group.content) else min(wanted, group.count("maxReplicas", wanted))
        )
        yield group.role(group.at("groupName").read(str), groups, group.count("numOfHosts"))


def _ray_job(spec: Fields) -> Iterator[Role]:
    if not spec.at("clusterSelector").content:
        yield from _ray_cluster(spec.at("rayClusterSpec"))
    if spec.at("submitterPodTemplate").content:
        yield spec.role("submitter", 1, at="submitterPodTemplate")
    elif spec.at("submissionMode").read(str, "K8sJobMode") == "K8sJobMode":
        containers = [{"name": "ray-job-submitter", "resources": _RAY_SUBMITTER}]
        yield Role("submitter", wire.Template({"containers": containers}), "", 1)


def _kubeflow_job(field: str) -> Callable[[Fields], Iterator[Role]]:
    def roles(spec: Fields) -> Iterator[Role]:
        for name, content in spec.at(field).read(Json).items():
            replicas = Fields(content, f"{spec.path}.{field}.{name}")
            yield replicas.role(name.lower(), replicas.count("replicas"))

    return roles


def _volcano_job(spec: Fields) -> Iterator[Role]:
    inherited = {"schedulerName": spec.at("schedulerName").read(str, "volcano")}
    if priority_class := spec.at("priorityClassName").read(str, ""):
        inherited["priorityClassName"] = priority_class
    for index, task in enumerate(spec.each("tasks")):
        role = task.role(task.at("name").read(str, f"default{index}"), task.count("replicas", 0))
        role.template.spec = inherited | role.template.spec
        yield role


class CustomKind(NamedTuple):
    group: str
    roles: Callable[[Fields], Iterator[Role]]
    name_label: str
    """This and the next two are labels that the operator gives each pod."""
    role_label: str
    group_label: str = ""


def _ray(roles: Callable[[Fields], Iterator[Role]]) -> CustomKind:
    return CustomKind("ray.io", roles, "ray.io/cluster", "ray.io/group")


def _kubeflow(field: str) -> CustomKind:
    labels = (_KUBEFLOW + name for name in ("job-name", "replica-type", "replica-index"))
    return CustomKind("kubeflow.org", _kubeflow_job(field), *labels)


CUSTOM_KINDS = {
    "JobSet": CustomKind(
        "jobset.x-k8s.io",
        _job_set,
        f"{_JOB_SET}jobset-name",
        f"{_JOB_SET}replicatedjob-name",
        f"{_JOB_SET}job-index",
    ),
    "LeaderWorkerSet": CustomKind(
        "leaderworkerset.x-k8s.io",
        _leader_worker_set,
        f"{_LEADER_SET}name",
        f"{_LEADER_SET}worker-index",
        f"{_LEADER_SET}group-index",
    ),
    "RayCluster": _ray(_ray_cluster),
    "RayJob": _ray(_ray_job),
    "RayService": _ray(lambda spec: _ray_cluster(spec.at("rayClusterConfig"))),
    "MPIJob": _kubeflow("mpiReplicaSpecs"),
    "PyTorchJob": _kubeflow("pytorchReplicaSpecs"),
    "TFJob": _kubeflow("tfReplicaSpecs"),
    "XGBoostJob": _kubeflow("xgbReplicaSpecs"),
    "PaddleJob": _kubeflow("paddleReplicaSpecs"),
    "JAXJob": _kubeflow("jaxReplicaSpecs"),
    "VolcanoJob": CustomKind(
        "batch.volcano.sh",
        _volcano_job,
        "volcano.sh/job-name",
        "volcano.sh/task-spec",
        "volcano.sh/task-index",
    ),
}
"""Of the kinds that share labels, the first is the one whose pods may have another controller."""

_NAMES = {(kind.group, name.removeprefix("Volcano")): name for name, kind in CUSTOM_KINDS.items()}
_NAMES |= {("argoproj.io", ROLLOUT): ROLLOUT, ("keda.sh", SCALED_OBJECT): SCALED_OBJECT}

# Their objects describe pods, but make none.
_POLICY_GROUPS = (
    *("kyverno.io", "gatekeeper.sh", "apiextensions.k8s.io", "kueue.x-k8s.io"),
    *("autoscaling.k8s.io", "kustomize.config.k8s.io"),
)
_DATA_KINDS = ("ConfigMap", "Secret")
# These make pods even if their spec says nothing of any.
_OPERATED_KINDS = ("Prometheus", "PrometheusAgent", "Alertmanager", "HelmRelease", "Application")
_POD_VALUES = ("replicas", "replicaCount", "instances", "count", "image", "cpu", "memory")
_TEMPLATE_KINDS = ("PodTemplate", "WorkflowTemplate", "ClusterWorkflowTemplate", "AnalysisTemplate")
_POD_FIELDS = ("podTemplate", "podSpec", "container", "runtimeRef", "executor")


def _group_of(document: Document) -> str:
    return str(document.content.get("apiVersion") or "").rpartition("/")[0]


def custom_kind(document: Document) -> str | None:
    """Berth's name for the document's kind, if this module reads it."""
    return _NAMES.get((_group_of(document), document.kind)) if document.kind else None


def may_make_pods(document: Document) -> bool:
    """Whether an object of an unknown kind has a pod template, or any of `_POD_VALUES`."""
    kind = document.kind
    if kind in (*_TEMPLATE_KINDS, *_DATA_KINDS) or _group_of(document).endswith(_POLICY_GROUPS):
        return False
    if kind in _OPERATED_KINDS:
        return True
    parts = [part for name, part in document.content.items() if name not in ("metadata", "status")]
    seen = set()  # YAML's aliases can repeat a part any number of times.
    while parts:
        part = parts.pop()
        if isinstance(part, dict | list) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict) and _describes_pod(part):
                return True
            parts += part.values() if isinstance(part, dict) else part
    return False


def _describes_pod(part: Json) -> bool:
    containers = part.get("containers")
    return (
        (isinstance(containers, list) and any(isinstance(each, dict) for each in containers))
        or any(isinstance(part.get(name), dict) for name in _POD_FIELDS)
        or any(part.get(name) for name in _POD_VALUES)
    )


def is_suspended(spec: Json) -> bool:
    flags = (spec.get("suspend"), dig(spec, "runPolicy", "suspend"))
    return any(flag is not None and as_boolean(flag) is True for flag in flags)


def roles_of(workload: Manifest) -> list[Role]:
    with workload.error_context():
        return list(CUSTOM_KINDS[workload.kind].roles(Fields(workload.content.get("spec"), "spec")))


def pod_labels(workload: Manifest, role: Role, index: int) -> dict[str, str]:
    kind, (group, member) = CUSTOM_KINDS[workload.kind], divmod(index, role.group_size)
    labels = {kind.name_label: workload.metadata.name, kind.role_label: role.name}
    if workload.kind == "LeaderWorkerSet":
        labels[kind.role_label] = str(member + (role.name == "worker"))
    if kind.group_label:
        labels[kind.group_label] = str(group)
    return role.template.metadata.labels | labels


def gang_annotations(workload: Manifest, roles: list[Role], role: Role, index: int) -> Json:
    """In place of the PodGroup that the operator would make, where the workload asks for one."""
    spec, name = Fields(workload.content.get("spec"), "spec"), workload.metadata.name
    minimum = sum(each.groups * each.group_size for each in roles)
    schedulers = {each.template.spec.get("schedulerName") for each in roles}
    has_gang_scheduler = not schedulers.isdisjoint(_GANG_SCHEDULERS)
    with workload.error_context():
        if workload.kind == "VolcanoJob":
            minimum = spec.count("minAvailable", minimum) or minimum
        elif workload.kind == "LeaderWorkerSet":
            if "volcano" not in schedulers or spec.at("startupPolicy").content == "LeaderReady":
                return {}
            name, minimum = f"{name}-{index // role.group_size}", 1 + roles[1].group_size
        elif CUSTOM_KINDS[workload.kind].group == "ray.io":
            is_asked = as_boolean(workload.metadata.labels.get(_RAY_GANG, "")) is True
            if role.name == "submitter" or not (is_asked or has_gang_scheduler):
                return {}
            minimum -= roles[-1].name == "submitter"
        elif CUSTOM_KINDS[workload.kind].group == "kubeflow.org":
            if not (has_gang_scheduler or spec.at("runPolicy.schedulingPolicy").content):
                return {}
            minimum = spec.count("runPolicy.schedulingPolicy.minAvailable", minimum)
        else:
            return {}
    own = dig(workload.content, "metadata", "annotations") if workload.kind == "VolcanoJob" else {}
    topology = {
        k: v for k, v in (own or {}).items() if k in (TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED)
    }
    return {KOORDINATOR_NAME: name, KOORDINATOR_MINIMUM: str(minimum)} | topology


def role_of(pod: Pod) -> tuple[Workload, str]:
    """The object that a user applied to get this pod, and the pod's role in it, if it has roles."""
    owner = pod.controller
    if owner is None:
        return Workload("Pod", pod.name), ""
    if owner.kind == "ReplicaSet" and (digest := pod.labels.get(ROLLOUT_HASH_LABEL)):
        return Workload(ROLLOUT, owner.name.removesuffix(f"-{digest}")), ""
    for name in (owner.kind, *CUSTOM_KINDS):
        kind = CUSTOM_KINDS.get(name)
        if kind and kind.name_label in pod.labels and kind.role_label in pod.labels:
            role = pod.labels[kind.role_label]
            if name == "LeaderWorkerSet":
                role = "leader" if role == "0" else "worker"
            return Workload(name, pod.labels[kind.name_label]), role
    return workload_of(pod) or Workload(owner.kind, owner.name), ""
