"""Gangs in a line, and a core whose every attempt is also replayed."""

from collections import Counter
from datetime import timedelta
from itertools import count

from msgspec.structs import replace

from berth.config import load_config
from berth.engine.engine import Engine
from berth.events.types import LOG_START, BindFinished, Changed, Removed
from berth.history.recompute import recompute
from berth.scheduling.scheduler import Scheduler
from tests.builders import NOW, engine_with, node, pod, read

RACK, BLOCK = "example.com/rack", "example.com/block"
REQUIRED, PREFERRED = "berth.dev/topology-required", "berth.dev/topology-preferred"
KOORDINATOR = "gang.scheduling.koordinator.sh/"
FORMATS = ("scheduler-plugins", "volcano", "kubernetes", "koordinator")
API_VERSIONS = {
    "scheduler-plugins": "scheduling.x-k8s.io/v1alpha1",
    "volcano": "scheduling.volcano.sh/v1beta1",
    "kubernetes": "scheduling.k8s.io/v1beta1",
}


def group(
    name, minimum, form="scheduler-plugins", *, annotations=None, namespace="default", **spec
):
    policy = {"schedulingPolicy": {"gang": {"minCount": minimum}}}
    return {
        "apiVersion": API_VERSIONS[form],
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations or {}},
        "spec": (policy if form == "kubernetes" else {"minMember": minimum}) | spec,
    }


def member(name, of, form="scheduler-plugins", cpu="1", *, annotations=None, **fields):
    manifest = pod(name, cpu, **fields)
    metadata = manifest["metadata"]
    metadata["annotations"] = dict(annotations or {})
    if form == "scheduler-plugins":
        metadata["labels"] = metadata["labels"] | {"scheduling.x-k8s.io/pod-group": of}
    elif form == "volcano":
        metadata["annotations"]["scheduling.k8s.io/group-name"] = of
    elif form == "kubernetes":
        manifest["spec"]["schedulingGroup"] = {"podGroupName": of}
    else:
        metadata["annotations"][f"{KOORDINATOR}name"] = of
    return manifest


def gang(name, size, minimum=None, form="scheduler-plugins", *, topology=None, spec=None, **fields):
    """Its group, if the format has one, and then its members."""
    minimum, made = size if minimum is None else minimum, []
    if form == "koordinator":
        fields["annotations"] = {f"{KOORDINATOR}min-available": str(minimum), **(topology or {})}
    else:
        namespace = fields.get("namespace", "default")
        made = [group(name, minimum, form, annotations=topology, namespace=namespace, **spec or {})]
    return made + [member(f"{name}-{index}", name, form, **fields) for index in range(size)]


def racks(block=None, **slots):
    """Each slot is a node of 1 cpu."""
    return [
        node(f"{rack}-{index}", "1", labels={RACK: rack} | ({BLOCK: block} if block else {}))
        for rack, size in slots.items()
        for index in range(size)
    ]


def on(node_name, manifest):
    return manifest | {"spec": manifest["spec"] | {"nodeName": node_name}}


def config_with(**args):
    config = load_config(None)
    [profile] = config.profiles
    own = profile.args["GangScheduling"] | args
    return replace(
        config, profiles=(replace(profile, args=profile.args | {"GangScheduling": own}),)
    )


class Core:
    """The scheduler, and a binder that binds at once unless `binds` is false."""

    def __init__(self, *manifests, config=None, binds=True):
        self.now, self.binds, self.attempts = 0, binds, []
        ids = count()
        self._next_id = lambda: (f"d{next(ids)}", NOW + timedelta(seconds=self.now))
        self.scheduler = Scheduler(engine_with(config=config), self._next_id)
        self.add(*manifests)

    @property
    def ledger(self):
        return self.scheduler.engine.ledger

    def restart(self):
        self.scheduler = Scheduler(Engine(self.ledger.checkpoint(LOG_START)), self._next_id)

    def add(self, *manifests):
        for manifest in manifests:
            self.scheduler.fold(Changed(read(manifest)), self.now)

    def delete(self, *names):
        for name in names:
            self.scheduler.fold(Removed("Pod", name), self.now)

    def finish(self, decision, result="bound"):
        self.scheduler.fold(BindFinished(decision.id, decision.pod.uid, NOW, result), self.now)
        if result == "bound":
            landed = replace(self.ledger.pods[decision.pod.uid], node=decision.node)
            self.scheduler.fold(Changed(landed), self.now)

    def run(self, seconds=15):
        """The new decisions, by pod name."""
        decisions, until = {}, self.now + seconds
        while self.now <= until:
            if uid := self.scheduler.next_pod(self.now):
                decisions |= {each.pod.name: each for each in self._try(uid)}
            else:
                self.now = max(self.now, self.scheduler.queue.next_due() or until + 1)
        self.now = until
        return decisions

    def _try(self, uid):
        before = Engine(self.ledger.checkpoint(LOG_START))
        attempt = [each.decision for each in self.scheduler.try_pod(uid, LOG_START, self.now)]
        self.scheduler.account(uid, 0, self.now)
        if attempt:
            assert recompute(before, attempt) == attempt
            self.attempts.append(attempt)
        for decision in attempt:
            if decision.node and self.binds:
                self.finish(decision)
        return attempt

    def nodes(self, prefix=""):
        """Of the bound pods, by name."""
        return {
            p.name: p.node
            for p in self.ledger.pods.values()
            if p.node and p.name.startswith(prefix)
        }

    def count_by(self, label, prefix=""):
        return Counter(
            self.ledger.nodes[name].labels[label] for name in self.nodes(prefix).values()
        )

    def victims(self):
        return sorted(self.ledger.victims)

    def message(self, name):
        return self.ledger.standing[name].message
