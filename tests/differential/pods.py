"""Generated pods, and the objects that group them."""

from tests.builders import container, pod
from tests.differential import nodes
from tests.differential.nodes import FPGA, GPU, HUGEPAGES, PREFERRED, REQUIRED, expression

NAMESPACES = ("blue", "green", "red")
APPS = ("api", "cache", "db", "web")
_TEAMS = ("core", "edge")
_CONTROLLERS = {"ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "ReplicationController": "v1"}
_IMAGES = ("app", "example.com:5000/tool", "absent:1", *nodes.IMAGE_SIZES)


def make_pod(dice, node_names, *, placed=False):
    labels = dice.fields(
        app=(0.93, lambda: dice.choice(APPS)), version=(0.7, lambda: dice.one("1", "2"))
    )
    spec = _workload(dice) | dice.fields(
        tolerations=(0.45, lambda: dice.several(lambda: nodes.toleration(dice), 3)),
        nodeSelector=(0.08, lambda: nodes.node_selector(dice)),
        topologySpreadConstraints=(0.4, lambda: spread_constraints(dice, _own_spread)),
    )
    spec["affinity"] = dice.fields(
        nodeAffinity=(0.4, lambda: nodes.node_affinity(dice, node_names)),
        podAffinity=(0.25, lambda: _pod_rules(dice, placed)),
        podAntiAffinity=(0.25, lambda: _pod_rules(dice, placed)),
    )
    made = pod(dice.name("pod"), labels=labels, namespace=dice.choice(NAMESPACES), **spec)
    if dice.chance(0.5):
        kind = dice.choice(list(_CONTROLLERS))
        owner = {"apiVersion": _CONTROLLERS[kind], "kind": kind, "uid": "none"}
        name = labels.get("app", "web")
        made["metadata"]["ownerReferences"] = [
            {**owner, "name": name, "controller": dice.chance(0.9)}
        ]
    return made


def _workload(dice):
    pod_level = dice.chance(0.15)
    # The API server refuses a host port that a pod uses twice.
    ports = dice.sample((80, 443, 8080), 3)

    def make(**fields):
        if ports and dice.chance(0.12):
            fields["ports"] = [host_port(dice, ports.pop())]
        wanted = requests(dice, small=pod_level)
        return container(dice.name("c"), wanted, image=dice.choice(_IMAGES), **fields)

    def make_init():
        return make(restartPolicy="Always") if dice.chance(0.5) else make()

    return {"containers": dice.several(make)} | dice.fields(
        initContainers=(0.35, lambda: dice.several(make_init, 3)),
        overhead=(0.12, lambda: dice.one({"cpu": "250m"}, {"cpu": "10m", "memory": "120Mi"})),
        resources=(pod_level, lambda: _pod_level(dice)),
    )


def _pod_level(dice):
    amounts = {"cpu": dice.one("600m", "3"), "memory": dice.one("700Mi", "5Gi")}
    resources = {"requests": {name: amounts[name] for name in dice.some(amounts)}}
    if dice.chance(0.25):
        # Given limits, the API server fills in a missing request, and can round it too low.
        return {"requests": amounts | {HUGEPAGES: "128Mi"}, "limits": {HUGEPAGES: "128Mi"}}
    return resources


def requests(dice, *, small=False):
    """Five small ones fit within any pod-level request."""
    cpus = ("0", "10m", "0.0333", "100m") + (() if small else ("250m", "700m", "1", "2500m"))
    memories = ("0", "1e6", "100500m", "128Mi") + (() if small else ("500M", "1Gi", "5Gi"))
    wanted = dice.fields(
        cpu=(0.75, lambda: dice.choice(cpus)),
        memory=(0.75, lambda: dice.choice(memories)),
        **{
            GPU: (0.08, lambda: dice.one("0", "1", "2")),
            FPGA: (0.04, lambda: "1"),
            "ephemeral-storage": (0.08, lambda: dice.one("1Gi", "15Gi")),
        },
    )
    # The API server accepts hugepages only beside cpu or memory.
    if "cpu" in wanted and not small and dice.chance(0.08):
        wanted[HUGEPAGES] = dice.one("64Mi", "512Mi")
    return wanted


def host_port(dice, number):
    return {"containerPort": number, "hostPort": number} | dice.fields(
        protocol=(0.3, lambda: dice.one("TCP", "UDP")),
        hostIP=(0.5, lambda: dice.one("0.0.0.0", "192.0.2.1", "192.0.2.2")),
    )


def label_selector(dice):
    app = {"matchLabels": {"app": dice.choice(APPS)}}
    if dice.chance(0.6):
        return app
    return dice.one(
        {},
        app | {"matchExpressions": [expression("app", "Exists")]},
        {"matchExpressions": [expression("app", "In", *dice.some(APPS, 3))]},
        {"matchExpressions": [expression("app", "NotIn", *dice.some(APPS, 3))]},
        {"matchExpressions": [expression("app", dice.one("Exists", "DoesNotExist"))]},
    )


def spread_constraints(dice, extra=lambda dice: {}):
    pairs = [
        (key, when)
        for key in dict.fromkeys(nodes.TOPOLOGY_KEYS)
        for when in ("DoNotSchedule", "ScheduleAnyway")
    ]
    return [
        {"topologyKey": key, "whenUnsatisfiable": when, "maxSkew": dice.one(1, 1, 2, 4)}
        | dice.fields(
            minDomains=(0.3 * (when == "DoNotSchedule"), lambda: dice.one(2, 3, 4, 30)),
            nodeAffinityPolicy=(0.5, lambda: dice.one("Honor", "Ignore")),
            nodeTaintsPolicy=(0.5, lambda: dice.one("Honor", "Ignore")),
        )
        | extra(dice)
        for key, when in dice.some(pairs, 3)
    ]


def _own_spread(dice):
    if dice.chance(0.05):
        return {}
    keys = dice.fields(matchLabelKeys=(0.25, lambda: dice.some(("version", "absent"))))
    return {"labelSelector": label_selector(dice), **keys}


def _pod_rules(dice, placed):
    def preference():
        return {"weight": dice.randint(1, 100), "podAffinityTerm": _pod_term(dice, placed)}

    return dice.fields(
        **{
            REQUIRED: (0.3, lambda: dice.several(lambda: _pod_term(dice, placed))),
            PREFERRED: (0.7, lambda: dice.several(preference)),
        }
    )


def _pod_term(dice, placed):
    term = {"topologyKey": dice.choice(nodes.TOPOLOGY_KEYS)} | dice.fields(
        namespaces=(0.2, lambda: dice.some(NAMESPACES)),
        namespaceSelector=(0.3, lambda: _namespace_selector(dice, placed)),
    )
    if dice.chance(0.95):
        term["labelSelector"] = label_selector(dice)
        if dice.chance(0.2):
            term[dice.one("matchLabelKeys", "mismatchLabelKeys")] = ["version"]
    return term


def _namespace_selector(dice, placed):
    team = dice.choice(_TEAMS)
    # Negative only on placed pods: kube-scheduler misreads it on the incoming one.
    if placed and dice.chance(0.4):
        return {"matchExpressions": [expression("team", "NotIn", team)]}
    return dice.one(
        {},
        {"matchLabels": {"team": team}},
        {"matchLabels": {"kubernetes.io/metadata.name": dice.choice(NAMESPACES)}},
        {"matchExpressions": [expression("team", "Exists")]},
    )


def namespace_labels(dice):
    return {"team": dice.one(*_TEAMS, None)}


def make_group(dice):
    """A Service or a controller, which gives its pods the default spread constraints."""
    kind, app = dice.one("Service", "Service", *_CONTROLLERS), dice.choice(APPS)
    labels = dice.one({"app": app}, {"app": app}, {"app": app, "version": "1"}, {"version": "2"})
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container()]}}
    if kind == "Service":
        spec = {"clusterIP": "None", "selector": labels if dice.chance(0.9) else None}
    elif kind == "ReplicationController":
        spec = {"selector": labels, "template": template}
    else:
        others = {"matchExpressions": [expression("app", "NotIn", *sorted(set(APPS) - {app}))]}
        spec = {"selector": dice.one({"matchLabels": labels}, others), "template": template}
    return manifest(kind, app, dice.choice(NAMESPACES), spec=spec)


def resize_status(dice, spec):
    """The kubelet's report on a pod whose containers hold other amounts than they ask for."""

    def amounts():
        return {"cpu": dice.one("50m", "1500m")} | dice.fields(memory=(0.7, lambda: "900Mi"))

    def statuses(containers):
        return [
            {"name": item["name"]}
            | dice.fields(
                resources=(0.8, lambda: dice.fields(requests=(0.9, amounts))),
                allocatedResources=(0.7, amounts),
            )
            for item in containers
        ]

    reason = dice.one("Infeasible", "Deferred")
    return {
        "phase": "Running",
        "containerStatuses": statuses(spec["containers"]),
        "initContainerStatuses": statuses(spec.get("initContainers", ())),
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }


def manifest(kind, name, namespace=None, metadata=None, **fields):
    scope = {"namespace": namespace} if namespace else {}
    return {"kind": kind, "metadata": {"name": name, **scope, **(metadata or {})}, **fields}
