"""What the workload and disruption controllers would create or set, unless the files hold it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice

import msgspec

from berth.errors import InputError
from berth.files.limits import FILE_BYTES_MAX
from berth.kinds.daemon_set import daemon_node, daemon_tolerations, should_run_daemon
from berth.kinds.pod.membership import COSCHEDULING_LABEL, KOORDINATOR_NAME, VOLCANO_GROUP
from berth.kinds.pod.read import read_pod
from berth.kinds.pod.wire import WirePod
from berth.kinds.pod.write import write_tolerations
from berth.manifests import wire
from berth.manifests.custom_workloads import (
    CUSTOM_KINDS,
    EXCLUSIVE_TOPOLOGY,
    ROLLOUT,
    ROLLOUT_HASH_LABEL,
    gang_annotations,
    is_suspended,
    pod_labels,
    role_of,
    roles_of,
)
from berth.manifests.inventory import Inventory
from berth.manifests.manifest import Identity, Json, Manifest, Notes, dig, stable_suffix, with_value
from berth.manifests.scaling import Scaler, Strategy, scaled_value, strategy_of
from berth.manifests.storage import pvc_from_template
from berth.model.kinds import PodDisruptionBudget
from berth.model.kueue import QUEUE_LABEL
from berth.model.node import Node
from berth.model.pod import Pod

PODS_MAX = 150_000
"""The most that Kubernetes supports in one cluster."""

_HASH_LABELS = {"Deployment": "pod-template-hash", ROLLOUT: ROLLOUT_HASH_LABEL}
_TEMPLATE = "spec.template."
_API_VERSIONS = {"ReplicationController": "v1", "Job": "batch/v1"}
_REQUIRED_TERMS = (
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
)


class TooManyPods(InputError):
    pass


def _too_many(owner: Manifest, limit: str) -> TooManyPods:
    return TooManyPods(f"{owner.origin}: past the limit, the workloads come to over {limit}")


class Controllers:
    def __init__(
        self,
        inventory: Inventory,
        nodes: Sequence[Node],
        pods: Sequence[Pod],
        notes: Notes,
        pods_max: int,
        scaler: Scaler,
    ) -> None:
        self.strategies: dict[Identity, dict[str, Strategy | None]] = {}
        """For each workload expanded so far, by role."""
        self._scaler = scaler
        self._inventory, self._nodes, self._notes = inventory, nodes, notes
        self._pods_made, self._pods_max = 0, pods_max
        self._bytes_made = 0
        self._children: defaultdict[Identity, list[Manifest]] = defaultdict(list)
        for manifest in inventory.manifests.values():
            if owner := _controller_of(manifest):
                self._children[owner].append(manifest)
        self._pods: defaultdict[Identity, list[Pod]] = defaultdict(list)
        for pod in pods:
            for owner in {*_owners_of(pod, inventory.manifests), _applied_owner(pod)}:
                self._pods[owner].append(pod)

    def expand(self, workload: Manifest) -> Iterator[Manifest]:
        expanders: dict[str, Callable[[Manifest], Iterator[Manifest]]] = {
            "Deployment": self._deployment,
            "ReplicaSet": self._replica_set,
            "ReplicationController": self._replica_set,
            "StatefulSet": self._stateful_set,
            "DaemonSet": self._daemon_set,
            "Job": self._job,
            "CronJob": self._cron_job,
            ROLLOUT: self._rollout,
            **dict.fromkeys(CUSTOM_KINDS, self._custom),
        }
        if workload.kind in expanders and workload.metadata.deletion_timestamp is None:
            self.strategies[workload.identity] = {}
            yield from expanders[workload.kind](workload)

    def _deployment(self, deployment: Manifest) -> Iterator[Manifest]:
        spec = deployment.read(wire.Deployment).spec
        missing = self._scaled(deployment, spec.replicas) - len(self._active(deployment))
        owned = self._children[deployment.identity]
        replica_set = next((old for old in owned if _has_template(old, spec.template)), None)
        if replica_set is None:
            if owned:
                self._notes.add("rollouts are not simulated, so old pods stay", deployment.title)
            replica_set = _new_replica_set(deployment, spec.template)
            yield replica_set
        yield from self._replicas(replica_set, missing)

    def _rollout(self, rollout: Manifest) -> Iterator[Manifest]:
        if reference := dig(rollout.content, "spec", "workloadRef"):
            name = str(reference.get("name")) if isinstance(reference, dict) else ""
            source = self._inventory.manifests.get(("Deployment", rollout.metadata.namespace, name))
            if source is None:
                lack = f"takes its template from the Deployment {name}, which is not in the files"
                self._inventory.unjudged.append(f"{rollout.title} {lack}")
                return
            source.read(wire.Deployment)
            template = source.content["spec"]["template"]
            content = with_value(rollout.content, ("spec", "template"), template)
            rollout = replace(rollout, content=content)
        yield from self._deployment(rollout)

    def _custom(self, owner: Manifest) -> Iterator[Manifest]:
        roles = roles_of(owner)
        if self._pods[owner.identity] or self._is_held(owner, is_suspended(owner.content["spec"])):
            return
        for key in EXCLUSIVE_TOPOLOGY:
            if dig(owner.content, "metadata", "annotations", key):
                self._inventory.unjudged.append(f"{owner.title} has {key}, which Berth ignores")
        if (mode := dig(owner.content, "spec", "networkTopology")) and dig(mode, "mode") != "soft":
            lack = "has spec.networkTopology, which Berth cannot evaluate"
            self._inventory.unjudged.append(f"{owner.title} {lack}")
        reference = owner.as_owner(str(owner.content["apiVersion"]))
        for role in roles:
            groups = role.groups
            if owner.kind == "LeaderWorkerSet":
                groups = self._scaled(owner, groups, role.name, role.group_size)
            template, prefix = role.template, f"{owner.metadata.name}-{role.name}-"
            for index in range(self._within_limits(owner, groups * role.group_size)):
                metadata = {
                    "name": self._inventory.generate_name("Pod", owner.metadata.namespace, prefix),
                    "labels": pod_labels(owner, role, index),
                    "annotations": template.metadata.annotations,
                }
                if not _names_a_gang(template):
                    gang = gang_annotations(owner, roles, role, index)
                    metadata["annotations"] = template.metadata.annotations | gang
                yield owner.child("Pod", metadata | reference, template.spec, role.field)

    def _scaled(self, owner: Manifest, stated: int, role: str = "", pods_each: int = 1) -> int:
        """The replicas that it would have. Notes its strategy for that many."""
        wanted = self._scaler.replicas(owner, stated)
        if strategy := strategy_of(owner, wanted):
            strategy = Strategy(strategy.surge * pods_each, strategy.unavailable * pods_each)
        self.strategies[owner.identity][role] = strategy
        return wanted

    def _is_held(self, owner: Manifest, suspended: bool) -> bool:
        """A job for Kueue is submitted suspended, and Kueue starts it."""
        is_submitted = QUEUE_LABEL in owner.metadata.labels and not owner.content.get("status")
        if is_submitted:
            self._notes.add("Kueue's quotas are not checked", owner.title)
        elif suspended:
            self._notes.add("suspended, so there are no pods", owner.title)
        return suspended and not is_submitted

    def _replica_set(self, replica_set: Manifest) -> Iterator[Manifest]:
        owner = _controller_of(replica_set)
        if not (owner and owner[0] in _HASH_LABELS and owner in self._inventory.manifests):
            wanted = self._scaled(replica_set, replica_set.read(wire.Replicated).spec.replicas)
            yield from self._replicas(replica_set, wanted - len(self._active(replica_set)))

    def _replicas(self, owner: Manifest, missing: int) -> Iterator[Manifest]:
        template = owner.read(wire.Replicated).spec.template
        for _ in range(self._within_limits(owner, missing)):
            yield self._pod(owner, template, template.metadata.labels)

    def _stateful_set(self, owner: Manifest) -> Iterator[Manifest]:
        spec = owner.read(wire.StatefulSet).spec
        revision = f"{owner.metadata.name}-{_revision(owner)}"
        for offset in range(self._within_limits(owner, self._scaled(owner, spec.replicas))):
            ordinal = spec.ordinals.start + offset
            name = f"{owner.metadata.name}-{ordinal}"
            if ("Pod", owner.metadata.namespace, name) in self._inventory.manifests:
                continue
            labels = spec.template.metadata.labels | {
                "controller-revision-hash": revision,
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(ordinal),
            }
            claims = {
                template.metadata.name: pvc_from_template(
                    owner,
                    template,
                    {"name": f"{template.metadata.name}-{name}"},
                    f"spec.volumeClaimTemplates[{index}].",
                )
                for index, template in enumerate(spec.volume_claim_templates)
            }
            yield from claims.values()
            yield _with_claims(self._pod(owner, spec.template, labels, name), claims)

    def _daemon_set(self, owner: Manifest) -> Iterator[Manifest]:
        template = owner.read(wire.Replicated).spec.template
        sample = owner.child("Pod", {"name": owner.metadata.name}, template.spec, _TEMPLATE)
        sample.read(WirePod)
        spec = _with_daemon_tolerations(template.spec)
        sample = owner.child("Pod", {"name": owner.metadata.name}, spec, _TEMPLATE)
        as_wire = sample.read(WirePod)
        with sample.error_context():
            pod = read_pod(as_wire)
        eligible = [node.name for node in self._nodes if should_run_daemon(pod, node)]
        if not eligible:
            self._notes.add("no node is eligible, so there are no pods", owner.title)
        self.strategies[owner.identity][""] = strategy_of(owner, len(eligible))
        served = {daemon_node(existing) for existing in self._active(owner)}
        missing = [name for name in eligible if name not in served]
        labels = template.metadata.labels | {"controller-revision-hash": _revision(owner)}
        for node in missing[: self._within_limits(owner, len(missing))]:
            pinned = msgspec.structs.replace(template, spec=_pinned_to(node, spec))
            yield self._pod(owner, pinned, labels)

    def _job(self, owner: Manifest) -> Iterator[Manifest]:
        job = owner.read(wire.Job)
        if self._is_held(owner, job.spec.suspend):
            return
        pods, name, uid = self._pods[owner.identity], owner.metadata.name, owner.metadata.uid
        succeeded = max(job.status.succeeded, sum(pod.phase == "Succeeded" for pod in pods))
        missing = _pods_at_once(job, succeeded) - len(self._active(owner))
        labels = {
            prefix + key: value
            for prefix in ("", "batch.kubernetes.io/")
            for key, value in (("job-name", name), ("controller-uid", uid))
        } | job.spec.template.metadata.labels
        index_label = "batch.kubernetes.io/job-completion-index"
        taken = {pod.labels.get(index_label) for pod in pods if pod.phase != "Failed"}
        free = (index for index in map(str, count()) if index not in taken)
        for index in islice(free, self._within_limits(owner, missing)):
            own = {index_label: index} if job.spec.completion_mode == "Indexed" else {}
            yield self._pod(owner, job.spec.template, labels | own)

    def _cron_job(self, owner: Manifest) -> Iterator[Manifest]:
        """Creates one Job, unless the files hold Jobs of this CronJob."""
        spec = owner.read(wire.CronJob).spec
        if not spec.suspend and not self._children[owner.identity]:
            namespace, prefix = owner.metadata.namespace, f"{owner.metadata.name}-"
            metadata = {"name": self._inventory.generate_name("Job", namespace, prefix)}
            job = owner.child("Job", metadata, spec.job_template.spec, "spec.jobTemplate.")
            yield from self._job(job)

    def _active(self, workload: Manifest) -> list[Pod]:
        pods = self._pods[workload.identity]
        return [pod for pod in pods if not pod.finished and not pod.terminating]

    def _within_limits(self, owner: Manifest, wanted: int) -> int:
        self._pods_made += max(wanted, 0)
        if self._pods_made > self._pods_max:
            raise _too_many(owner, f"{self._pods_max:,} pods")
        # Each replica repeats the templates, however many containers and claims they hold.
        self._bytes_made += max(wanted, 0) * len(msgspec.json.encode(owner.content.get("spec")))
        if self._bytes_made > FILE_BYTES_MAX:
            raise _too_many(owner, f"{FILE_BYTES_MAX // 2**30} GiB of objects")
        return max(wanted, 0)

    def _pod(
        self, owner: Manifest, template: wire.Template, labels: Json, name: str = ""
    ) -> Manifest:
        namespace, prefix = owner.metadata.namespace, f"{owner.metadata.name}-"
        name = name or self._inventory.generate_name("Pod", namespace, prefix)
        owned = owner.as_owner(_API_VERSIONS.get(owner.kind, "apps/v1"))
        metadata = {"name": name, "labels": labels, "annotations": template.metadata.annotations}
        return owner.child("Pod", metadata | owned, template.spec, _TEMPLATE)


def _names_a_gang(template: wire.Template) -> bool:
    keys = {*template.metadata.labels, *template.metadata.annotations}
    names = (COSCHEDULING_LABEL, VOLCANO_GROUP, KOORDINATOR_NAME)
    return "schedulingGroup" in template.spec or not keys.isdisjoint(names)


def _controller_of(manifest: Manifest) -> Identity | None:
    owner = manifest.metadata.controller()
    return (owner.kind, manifest.metadata.namespace, owner.name) if owner else None


def _applied_owner(pod: Pod) -> Identity:
    workload, _ = role_of(pod)
    return workload.kind, pod.namespace, workload.name


def _owners_of(pod: Pod, manifests: Mapping[Identity, Manifest]) -> Iterator[Identity]:
    """The pod's controller, and the Deployment above it."""
    if pod.controller is None:
        return
    kind, name = pod.controller.kind, pod.controller.name
    yield kind, pod.namespace, name
    if kind != "ReplicaSet":
        return
    replica_set = manifests.get((kind, pod.namespace, name))
    if replica_set and (owner := _controller_of(replica_set)):
        yield owner


def _revision(workload: Manifest) -> str:
    """Used as the template's hash. Pod names break ties, so an edit must not change them."""
    return stable_suffix(workload.title, 10)


def _has_template(replica_set: Manifest, template: wire.Template) -> bool:
    own = replica_set.read(wire.Replicated).spec.template
    hashes = _HASH_LABELS.values()
    own.metadata.labels = {k: v for k, v in own.metadata.labels.items() if k not in hashes}
    return own == template


def _new_replica_set(deployment: Manifest, template: wire.Template) -> Manifest:
    digest, hash_label = _revision(deployment), _HASH_LABELS[deployment.kind]
    labels = template.metadata.labels | {hash_label: digest}
    inherited = {"labels": labels, "annotations": template.metadata.annotations}
    selector = dig(deployment.content, "spec", "selector") or {"matchLabels": labels}
    spec = {
        "selector": with_value(selector, ("matchLabels", hash_label), digest),
        "template": {"metadata": inherited, "spec": template.spec},
    }
    metadata = {"name": f"{deployment.metadata.name}-{digest}", "labels": labels}
    return deployment.child("ReplicaSet", metadata | deployment.as_owner("apps/v1"), spec, "")


def _with_claims(pod: Manifest, claims: Mapping[str, Manifest]) -> Manifest:
    """Each claim takes the place of the template's volume of its name."""
    pod.read(wire.Pod)
    spec = pod.content["spec"]
    volumes = [volume for volume in spec.get("volumes", []) if volume.get("name") not in claims] + [
        {"name": name, "persistentVolumeClaim": {"claimName": claim.metadata.name}}
        for name, claim in claims.items()
    ]
    return replace(pod, content=with_value(pod.content, ("spec", "volumes"), volumes))


def _pods_at_once(job: wire.Job, succeeded: int) -> int:
    ended = any(
        condition.type in ("Complete", "Failed") and condition.status == "True"
        for condition in job.status.conditions
    )
    if ended:
        return 0
    if job.spec.completions is None:
        return 0 if succeeded else job.spec.parallelism
    return min(job.spec.parallelism, job.spec.completions - succeeded)


def _with_daemon_tolerations(spec: Json) -> Json:
    added = daemon_tolerations(host_network=spec.get("hostNetwork") is True)
    return spec | {"tolerations": spec.get("tolerations", []) + write_tolerations(added)}


def _pinned_to(node: str, spec: Json) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return with_value(spec, _REQUIRED_TERMS, [term])


def with_disruptions_allowed(
    budget: PodDisruptionBudget, manifest: Manifest, pods: Iterable[Pod]
) -> PodDisruptionBudget:
    """Fills in the status of a hand-written PDB. A pod on a node is taken to be Ready."""
    if manifest.content.get("status"):
        return budget
    spec = manifest.read(wire.Pdb).spec
    covered = [pod for pod in pods if budget.covers(pod) and not (pod.finished or pod.terminating)]
    if spec.max_unavailable is None:
        needed = scaled_value(spec.min_available, len(covered))
    else:
        needed = max(len(covered) - scaled_value(spec.max_unavailable, len(covered)), 0)
    healthy = sum(pod.node is not None and not pod.unready for pod in covered)
    allowed = max(healthy - needed, 0)
    return msgspec.structs.replace(budget, disruptions_allowed=allowed, desired_healthy=needed)
