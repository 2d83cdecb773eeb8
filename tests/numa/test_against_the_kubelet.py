"""The filter against the demo's model of the kubelet, with which it shares no code."""

import copy
import random
from collections import Counter, deque
from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.events.ledger import Ledger
from berth.events.types import (
    LOG_START,
    Changed,
    Decided,
    Listing,
    Synced,
    decode_events,
    encode_events,
)
from berth_demo_nodes.admission import Admitted, Machine, Zone
from tests.builders import read
from tests.numa.rig import GPU, WRITERS, Story, big_node, box, pinned

GI = 2**30
ZONE_MEMORY = 16 * GI


def some_machine(chance):
    memory = {"memory": ZONE_MEMORY} if chance.random() < 0.5 else {}
    with_gpus, cpus = chance.random() < 0.6, chance.choice([8, 8, 12])
    zones = [
        Zone(
            cpus,
            chance.choice([0, 0, 1]),
            memory,
            {GPU: chance.choice([0, 1, 2])} if with_gpus else {},
        )
        for _ in range(chance.choice([1, 2, 2, 2, 3, 4]))
    ]
    policy = chance.choice(["single-numa-node", "restricted"])
    return Machine(zones, policy, chance.choice(["container", "pod"]), chance.random() < 0.9)


def some_pod(chance, name, *, wide_memory=True):
    guaranteed = chance.random() < 0.85

    def container(**options):
        cpu = chance.choice([1, 1, 2, 2, 3, 4, 5, 6, 9, 10, 14, "500m", "1500m"])
        large = wide_memory and chance.random() < (0.5 if cpu in (9, 10, 14) else 0.05)
        memory = "20Gi" if large else chance.choice(["1Gi", "1Gi", "2Gi", "3Gi"])
        gpus = chance.choice([0, 0, 0, 0, 0, 1, 1, 3])
        return box(cpu, memory, gpus, guaranteed=guaranteed, **options)

    apps = [container() for _ in range(chance.choice([1, 1, 1, 2, 3]))]
    init = [container(sidecar=chance.random() < 0.4) for _ in range(chance.choice([0, 0, 0, 1, 2]))]
    return pinned(name, *apps, init=init)


def scan(machine, name, writer):
    manifest = machine.topology(name)
    if writer != "pod zones":
        del manifest["metadata"]["annotations"]
    if writer == "nothing":
        manifest["attributes"] = [a for a in manifest["attributes"] if "Finger" not in a["name"]]
    return manifest


def spans_memory(machine, manifest):
    """Tries the pod, and takes it off again. An init container's memory leaves no trace."""
    if machine.policy == "restricted" and "20Gi" in str(manifest["spec"]["initContainers"]):
        return "memory" in machine.allocatable()
    result = machine.admit(manifest)
    machine.release(manifest)
    return isinstance(result, Admitted) and any(len(zones) > 1 for zones in result.memory_sets)


@pytest.mark.parametrize("seed", range(3))
def test_on_a_fresh_report_berth_and_the_kubelet_agree(seed):
    chance, story, verdicts = random.Random(seed), Story(), Counter()
    machines = {f"n{number}": some_machine(chance) for number in range(30)}
    spanning = set()
    for name, machine in machines.items():
        story.fold(Changed(read(big_node(name))))
        pods = [some_pod(chance, f"{name}-{n}") for n in range(chance.randrange(6))]
        for manifest in filter(machine.would_admit, pods):
            spanning |= {name} if spans_memory(machine, manifest) else set()
            machine.admit(manifest)
            story.fold(Changed(replace(read(manifest), node=name, started=story.now)))
        story.publish(scan(machine, name, chance.choice(WRITERS)))
    for _ in range(80):
        probe = some_pod(chance, "probe")
        passed = {candidate.node for candidate in story.ask(probe).candidates}
        for name, machine in machines.items():
            admits = machine.would_admit(probe)
            verdicts[admits] += 1
            if admits != (name in passed):
                exempt = admits and (name in spanning or spans_memory(machine, probe))
                assert exempt, (admits, probe["spec"], machine.topology(name))
    assert min(verdicts[True], verdicts[False]) > 300


def test_the_cpus_of_an_init_container_are_not_the_first_to_be_reused():
    """The 12 take the whole of zone 1 and only 4 of the init container's 6, which tie the last."""
    machine = Machine([Zone(8, 1), Zone(8), Zone(8)], "restricted")
    story = Story(big_node(), machine.topology("n"))
    for last, admitted in [(3, True), (4, False)]:
        manifest = pinned("p", 12, last, init=[6])
        assert machine.would_admit(manifest) == bool(story.ask(manifest).node) == admitted


def test_a_resource_that_was_plentiful_counts_once_a_zone_runs_short():
    machine = Machine([Zone(8, memory={"memory": 8 * GI})] * 2)
    story = Story(big_node(), machine.topology("n"))
    placed = [story.place(pinned(f"p{n}", box(1, "3Gi"))).node for n in range(5)]
    assert placed == ["n"] * 4 + [None]


class World:
    """Kubelets that admit in any order, and reports and statuses that reach Berth late."""

    def __init__(self, seed, writer):
        self.chance, self.writer, self.story = random.Random(seed), writer, Story()
        self.machines = {f"n{n}": some_machine(self.chance) for n in range(3)}
        self.manifests, self.unadmitted, self.running = {}, {}, {}
        self.reports, self.unannounced, self.last_scan = deque(), [], {}
        self.counts, self.log, self.saw_a_pod_leave = Counter(), [], set()
        fold = self.story.fold
        self.story.fold = lambda event: (self.log.append(event), fold(event))
        for name in self.machines:
            self.story.fold(Changed(read(big_node(name))))
            self.scan(name)
            self.deliver()

    def step(self):
        acts = [self.burst, self.bind, self.admit, self.announce, self.leave, self.intrude]
        acts += [self.scan, self.deliver]
        self.chance.choices(acts, [2, 6, 5, 3, 4, 1, 3, 3])[0]()

    def new_pod(self, like=None):
        """Names come round again, as a StatefulSet's do."""
        taken = {pod.name for pod in self.story.engine.ledger.pods.values()}
        name = next(f"p{n}" for n in range(len(taken) + 1) if f"p{n}" not in taken)
        manifest = {
            **(like or some_pod(self.chance, name)),
            "metadata": {"name": name, "namespace": "default"},
        }
        uid = f"u{len(self.manifests)}"
        self.manifests[uid] = manifest
        return uid, manifest

    def burst(self):
        like = some_pod(self.chance, "") if self.chance.random() < 0.3 else None
        for _ in range(self.chance.randint(1, 5)):
            uid, manifest = self.new_pod(like)
            if name := self.story.place(manifest, uid).node:
                self.check_decision(uid, name)
            else:
                self.story.delete(uid)

    def check_decision(self, uid, name):
        """With nothing exempt: if no pod leaves, this one is admitted wherever it is in line."""
        others = sorted(self.bound_for(name) - {uid})
        for earlier in ([], others, others[::-1]):
            machine = copy.copy(self.machines[name])
            machine.pods = dict(machine.pods)
            for other in earlier:
                machine.admit(self.manifests[other])
            assert machine.would_admit(self.manifests[uid]), (uid, name, earlier)

    def bind(self):
        if reserved := sorted(self.story.engine.ledger.standing):
            uid = self.chance.choice(reserved)
            self.unadmitted[uid] = self.story.engine.ledger.reserved_node(uid)
            self.story.bind(uid)

    def admit(self):
        if self.unadmitted:
            uid = self.chance.choice(sorted(self.unadmitted))
            name = self.unadmitted.pop(uid)
            if self.start(uid, name):
                self.counts["admitted"] += 1
            else:
                # Room freed after the decision can lure a first container to a zone too small for
                # the rest. To guard against that, Berth would have to refuse pods that fit.
                spec = self.manifests[uid]["spec"]
                several = len(spec["initContainers"] + spec["containers"]) > 1
                one_by_one = self.machines[name].scope == "container"
                assert several and one_by_one and uid in self.saw_a_pod_leave, (uid, name)

    def start(self, uid, name):
        if admitted := isinstance(self.machines[name].admit(self.manifests[uid]), Admitted):
            self.running[uid] = name
            self.unannounced.append((uid, self.story.now))
        else:
            self.story.reject(uid)
        return admitted

    def bound_for(self, name):
        ledger = self.story.engine.ledger
        reserved = {uid: ledger.reserved_node(uid) for uid in ledger.standing}
        return {uid for uid, node in (reserved | self.unadmitted).items() if node == name}

    def announce(self):
        if self.unannounced:
            uid, time = self.unannounced.pop(0)
            if uid in self.running:
                self.story.update(uid, phase="Running", started=time)

    def leave(self):
        ledger = self.story.engine.ledger
        finished = [uid for uid, pod in ledger.pods.items() if pod.finished]
        if finished and self.chance.random() < 0.3:
            self.story.delete(finished[0])
        elif self.running:
            uid = self.chance.choice(sorted(self.running))
            self.saw_a_pod_leave |= self.bound_for(self.running[uid])
            self.machines[self.running.pop(uid)].release(self.manifests[uid])
            if self.chance.random() < 0.3:
                self.story.update(uid, phase="Succeeded")
            else:
                self.story.delete(uid)

    def intrude(self):
        """Another scheduler's pod. No scheduler can foresee one that overtakes its own."""
        name = self.chance.choice(sorted(self.machines))
        if self.bound_for(name):
            return
        uid, manifest = self.new_pod()
        now = self.story.now
        pod = replace(
            read(manifest), uid=uid, scheduler="other", node=name, created=now, scheduled=now
        )
        self.story.fold(Changed(pod))
        self.start(uid, name)

    def scan(self, name=None):
        """As with the API server, writing the same again changes nothing."""
        name = name or self.chance.choice(sorted(self.machines))
        report = read(scan(self.machines[name], name, self.writer))
        if report != self.last_scan.get(name):
            self.last_scan[name] = report
            self.reports.append(replace(report, time=self.story.now))

    def deliver(self):
        if self.reports:
            self.story.fold(Changed(self.reports.popleft()))

    def settle(self):
        ledger = self.story.engine.ledger
        while ledger.standing or self.unadmitted or self.unannounced:
            self.bind(), self.admit(), self.announce()
        for name in self.machines:
            self.scan(name)
        while self.reports:
            self.deliver()
        self.story.wait(600)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_no_pod_that_berth_places_is_rejected_and_no_node_starves(seed, writer):
    world = World(seed, writer)
    for _ in range(4):
        for _ in range(150):
            world.step()
        world.settle()
        wide = {
            name
            for uid, name in world.running.items()
            if world.machines[name].policy == "restricted" and "20Gi" in str(world.manifests[uid])
        }
        for cpus in range(1, 9):
            probe = pinned("probe", box(cpus, "1Mi"))
            passed = {candidate.node for candidate in world.story.ask(probe).candidates}
            admitting = {n for n, machine in world.machines.items() if machine.would_admit(probe)}
            assert admitting - wide <= passed <= admitting
    assert world.counts["admitted"] > 15


@pytest.mark.parametrize("writer", WRITERS)
def test_state_built_event_by_event_equals_state_from_a_checkpoint(writer):
    world, chance = World(0, writer), random.Random(0)
    live = world.story.engine
    for step in range(250):
        world.step()
        if step % 10:
            continue
        [stored] = decode_events(encode_events([live.ledger.checkpoint(LOG_START)]), "checkpoint")
        objects = tuple(chance.sample(stored.objects, len(stored.objects)))
        restored = Engine(replace(stored, objects=objects))
        for seconds in (0, 200, 0):
            now = world.story.now + timedelta(seconds=seconds)
            probe = replace(read(some_pod(chance, "probe")), priority=chance.choice([0, 9]))
            assert live.decide(probe, "id", now, top=None) == restored.decide(
                probe, "id", now, top=None
            )
    # A reader in the log's order meets each decision after facts that it did not rest on.
    late = Ledger()
    late.apply(Listing(())), late.apply(Synced("Node")), late.apply(Synced("Pod"))
    for event in sorted(world.log, key=lambda event: isinstance(event, Decided)):
        late.apply(event)
    assert late.since_reports.by_node == live.ledger.since_reports.by_node != {}
