import pytest

from berth.model.eviction import SAFE_LOCAL_VOLUMES, SAFE_TO_EVICT
from tests.builders import ZONE, pod, pod_term, required, spread
from tests.capacity import exhaustive
from tests.capacity.clusters import ANYWHERE, POOL, agents, for_pool, on, plan_remove, pooled
from tests.claims import builders as devices
from tests.gangs import builders as gangs
from tests.volumes import storage_builders as storage
from tests.whatif.asking import drain, manifest, run

CANDIDATE = pooled("candidate", "general", labels={"may-go": "yes"})
TWO = [CANDIDATE, pooled("roomy", "general", cpu="16")]
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
DATA = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def app(annotations=None, **fields):
    return on("app", "candidate", namespace="default", annotations=annotations, **fields)


def budget(name="app", allowed=0):
    made = manifest("policy/v1", "PodDisruptionBudget", name, {"selector": {}})
    return made | {"status": {"disruptionsAllowed": allowed, "desiredHealthy": 1}}


def bare(annotations=None):
    made = app(annotations)
    del made["metadata"]["ownerReferences"]
    return made


def gang_member(minimum):
    names = {f"{gangs.KOORDINATOR}name": "job", f"{gangs.KOORDINATOR}min-available": str(minimum)}
    return app(names, kind="Job")


def marked(key, value="true"):
    return CANDIDATE | {"metadata": CANDIDATE["metadata"] | {"annotations": {key: value}}}


HOLDS = {
    "a budget that allows nothing": ([app(), budget()], "budget"),
    "two budgets": ([app(), budget("a", 1), budget("b", 1)], "budget"),
    "a budget that only slows": (
        [app(), on("more", "candidate", "1", "default"), budget(allowed=1)],
        None,
    ),
    "an emptyDir": ([app(**SCRATCH)], "local-storage"),
    "a hostPath": ([app(volumes=[{"name": "logs", "hostPath": {"path": "/a"}}])], "local-storage"),
    "an emptyDir in memory": (
        [app(volumes=[{"name": "m", "emptyDir": {"medium": "Memory"}}])],
        None,
    ),
    "a volume that is marked safe": ([app({SAFE_LOCAL_VOLUMES: "a,scratch"}, **SCRATCH)], None),
    "a pod that is marked safe": ([app({SAFE_TO_EVICT: "true"}, **SCRATCH)], None),
    "a DaemonSet's hostPath": ([app(kind="DaemonSet", **SCRATCH)], None),
    "a local volume": ([app(**DATA), *storage.bound("data", "candidate")], "local-volume"),
    "no controller": ([bare()], "no-controller"),
    "no controller, but marked safe": ([bare({SAFE_TO_EVICT: "true"})], None),
    "Cluster Autoscaler's annotation": ([app({SAFE_TO_EVICT: "false"})], "annotation"),
    "Karpenter's annotation": ([app({"karpenter.sh/do-not-disrupt": "true"})], "annotation"),
    "Karpenter's, set to false": ([app({"karpenter.sh/do-not-disrupt": "false"})], None),
    "a gang": ([gang_member(2)], "gang"),
    "a gang of one": ([gang_member(1)], None),
    "anti-affinity": (
        [
            app(affinity=required("podAntiAffinity", pod_term("db"))),
            on("db", "roomy", "1", "default"),
        ],
        "no-room",
    ),
    "a device": (
        [
            *(devices.device_class(), devices.resource_slice("candidate", devices.gpus(1))),
            devices.allocated(devices.claim("gpu"), "candidate", "gpu-0", to=["app"]),
            app(**devices.using("gpu")),
        ],
        "no-room",
    ),
    "a field that cannot be judged": (
        [app(workloadRef={"name": "a", "podGroup": "b"})],
        "unjudged",
    ),
}


@pytest.mark.parametrize("case", HOLDS)
def test_a_node_that_must_stay_is_named_with_its_pod(case):
    objects, reason = HOLDS[case]
    plan = plan_remove([*TWO, *objects], "-l", "may-go")
    assert plan.remove == (() if reason else ("candidate",))
    assert [(each.reason, each.pod.name) for each in plan.keep] == [(reason, "app")] * bool(reason)
    assert all("default/app" in each.text for each in plan.keep)


@pytest.mark.parametrize(
    "key", ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
)
def test_an_annotated_node_stays_even_if_empty(key):
    [kept] = plan_remove([marked(key), TWO[1]], "-l", "may-go").keep
    assert (kept.reason, kept.pod, key in kept.text) == ("annotation", None, True)


def test_local_storage_can_be_given_up_and_drain_names_it_too():
    cluster = [*TWO, app({SAFE_TO_EVICT: "maybe"}, **SCRATCH)]
    plan = plan_remove(cluster, "-l", "may-go", "--ignore-local-storage")
    assert plan.remove == ("candidate",) and "emptyDir or a hostPath: default/app" in plan.notes[0]
    notes = drain([*TWO, app({SAFE_TO_EVICT: "false"}, **SCRATCH)], "candidate").notes
    assert "emptyDir or a hostPath: default/app" in notes[0] and "autoscalers" in notes[1]


def untidy():
    nodes = [pooled(f"web-{zone}{n}", "general", zone) for zone in "abc" for n in range(4)]
    batch = [pooled(f"batch-{n}", "batch", "abc"[n], "8") for n in range(3)]
    spreading = {"of": "api", "topologySpreadConstraints": [spread("api")]}
    names = [each["metadata"]["name"] for each in nodes]
    pods = [on(f"api-{name}", name, "700m", **spreading) for name in names]
    pods += [on(f"job-{n}", f"batch-{n}", "2", f"team-{n}", **for_pool("batch")) for n in range(3)]
    return [*nodes, *batch, *agents(nodes + batch), *pods]


def test_the_planned_nodes_drain_together_and_no_pod_moves_twice():
    plan = plan_remove(untidy())
    assert len(plan.remove) == 11 and len(plan.keep) == 4
    assert drain(untidy(), *plan.remove).drains
    assert [move.source for move in plan.moves] == list(plan.remove)
    assert not {move.node for move in plan.moves} & set(plan.remove)
    again = plan_remove(untidy()[::-1])
    assert (again.remove, again.moves, again.keep) == (plan.remove, plan.moves, plan.keep)


def after(plan, cluster):
    targets, found = {move.pod.name: move.node for move in plan.moves}, []
    for each in cluster:
        if target := each["kind"] == "Pod" and targets.get(each["metadata"]["name"]):
            found.append(each | {"spec": each["spec"] | {"nodeName": target}})
        elif each["spec"].get("nodeName", each["metadata"]["name"]) not in plan.remove:
            found.append(each)
    return found


@pytest.mark.parametrize(("survive", "left"), [("node", 4), ("zone", 5)])
def test_what_is_left_can_lose_any_one_node_or_zone(survive, left):
    nodes = [pooled(f"{zone}{n}", "general", zone) for zone in "abc" for n in range(3)]
    cluster = [
        *nodes,
        *agents(nodes),
        *(on(f"p-{zone}{n}", f"{zone}{n}") for zone in "abc" for n in range(3)),
    ]
    assert len(plan_remove(cluster).keep) == 3
    plan = plan_remove(cluster, "--survive", survive)
    assert (len(plan.keep), {each.reason for each in plan.keep}) == (left, {"reserve"})
    losses = {
        "node": [[each.node] for each in plan.keep],
        "zone": [["-l", f"{ZONE}={z}"] for z in "abc"],
    }
    assert all(drain(after(plan, cluster), *each).drains for each in losses[survive])


def test_a_loss_that_strands_a_pod_even_today_is_said_and_made_no_worse():
    cluster = [*TWO, pooled("spare", "general"), pooled("extra", "general"), app(**DATA)]
    plan = plan_remove([*cluster, *storage.bound("data", "candidate")], "--survive", "node")
    assert (
        len(plan.remove) == 3 and "Losing candidate leaves pods waiting even today" in plan.answer
    )


def test_room_is_kept_for_a_waiting_pod_and_for_one_that_tolerates_a_cordon():
    assert plan_remove([*TWO, app(cpu="3"), pod("new", "14")]).remove == ()
    nodes = [CANDIDATE, pooled("other", "general")]
    assert (
        plan_remove([*nodes, app(cpu="3", tolerations=ANYWHERE), on("b", "other", "3")]).remove
        == ()
    )


def test_a_dump_without_budgets_says_so():
    assert (
        "has no PodDisruptionBudget" in run([*TWO, app()], "plan", "remove").stdout.splitlines()[0]
    )


def test_plans_are_within_a_node_of_the_best_packing_and_equal_to_it_in_nine_of_ten():
    excess = exhaustive.excess_kept(range(30))
    assert set(excess) <= {0, 1} and excess[0] >= 27, excess


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-l", f"{POOL}=genral"], f"the nearest labels: {POOL}=general"),
        (["--survive", "zone"], "must be in two zones or more, and all are in a"),
    ],
)
def test_bad_input_is_named(flags, message):
    result = run(TWO, "plan", "remove", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_pods_that_never_come_back_use_up_a_budget_across_nodes():
    lost = [on(n, n, namespace="default", annotations={SAFE_TO_EVICT: "true"}) for n in "ab"]
    for each in lost:
        del each["metadata"]["ownerReferences"]
    nodes = [pooled(name, "general", labels={"may-go": "yes"}) for name in "ab"]
    plan = plan_remove([*nodes, TWO[1], *lost, budget(allowed=1)], "-l", "may-go")
    assert (len(plan.remove), [each.reason for each in plan.keep]) == (1, ["budget"])


def test_a_node_stays_for_a_local_volume_whose_pod_is_not_running():
    cluster = [*TWO, storage.storage_class("local"), *storage.bound("data", "candidate")]
    [kept] = plan_remove(cluster, "-l", "may-go").keep
    assert kept.text == "the volume pv-data of the claim default/data is only there"


def test_a_waiting_pod_with_no_controller_holds_no_node():
    cluster = [pooled("empty", "general", cpu="64", labels={"may-go": "yes"}), TWO[1]]
    assert plan_remove([*cluster, pod("waits", "1")], "-l", "may-go").remove == ("empty",)


def test_nodes_with_no_zone_can_be_lost_too():
    nowhere = pooled("nowhere", "general")
    del nowhere["metadata"]["labels"][ZONE]
    cluster = [pooled("a", "general", "a"), pooled("b", "general", "b"), nowhere, on("p", "a")]
    assert len(plan_remove(cluster, "--survive", "zone").remove) == 1


def test_a_loss_that_strands_pods_today_is_named_even_if_no_node_can_go():
    cluster = [each for n in "ab" for each in (pooled(n, "general"), on(f"on-{n}", n, "3"))]
    assert "Losing a or b leaves pods waiting" in plan_remove(cluster, "--survive", "node").answer
