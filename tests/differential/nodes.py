"""Generated nodes, and the selectors and tolerations that refer to them."""

from tests.builders import HOSTNAME, ZONE, node

ZONES = ("eu-west-a", "eu-west-b", "eu-west-c")
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
_DRIVER_ZONES = ("topology.ebs.csi.aws.com/zone", "topology.gke.io/zone")
RACK = "example.com/rack"
GPU = "example.com/gpu"
FPGA = "other.example.com/fpga"
HUGEPAGES = "hugepages-2Mi"
TOPOLOGY_KEYS = (HOSTNAME, HOSTNAME, ZONE, ZONE, RACK)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
IMAGE_SIZES = {
    "app:latest": 310_000_000,
    "app:2": 1_900_000_000,
    "example.com:5000/tool:latest": 4_100_000_000,
    "tiny:1": 9_000_000,
    "model@sha256:" + "0" * 64: 900_000_000,
}
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_TAINT_KEYS = ("dedicated", "spot", "slow")


def make_node(dice, name):
    extra = {"pods": dice.one("4", "12", "110", "110", "110")}
    for resource, amounts in {
        GPU: ("0", "2", "8"),
        FPGA: ("1", "4"),
        HUGEPAGES: ("256Mi", "2Gi"),
        "ephemeral-storage": ("20Gi", "107374182401", "16Ti"),
    }.items():
        if dice.chance(0.65):
            extra[resource] = dice.choice(amounts)
    return node(
        name,
        dice.one("3920m", "8", "15890m", "32", "64"),
        dice.one("7901234Ki", "16G", "32Gi", "64Gi", "1.5Ti"),
        labels=node_labels(dice),
        extra=extra,
        images={image: size for image, size in IMAGE_SIZES.items() if dice.chance(0.5)},
        **node_spec(dice),
    )


def node_labels(dice):
    """None stands for an absent label, so that this also serves as a patch."""
    zone = dice.choice(ZONES)
    labels = {
        **dict.fromkeys((ZONE, *_DRIVER_ZONES), zone),
        BETA_ZONE: dice.one(zone, None, None),
        RACK: dice.one("r1", "r2", "r3", "r4", "r5", ""),
        "disk": dice.one("ssd", "hdd"),
        "generation": dice.one("1", "3", "07", "12", "new"),
    }
    return {key: value if dice.chance(0.88) else None for key, value in labels.items()}


def node_spec(dice):
    taints = [
        {"key": key, "value": dice.one("", "x", "y"), "effect": effect}
        for key in _TAINT_KEYS
        for effect in _EFFECTS
        if dice.chance(0.2 if effect == "PreferNoSchedule" else 0.03)
    ]
    return {"taints": taints, "unschedulable": dice.chance(0.08)}


def toleration(dice):
    effect = dice.fields(effect=(0.5, lambda: dice.choice(_EFFECTS)))
    return effect | dice.one(
        {"operator": "Exists"},
        {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        {"key": dice.choice(_TAINT_KEYS), "operator": "Exists"},
        {"key": dice.choice(_TAINT_KEYS), "value": dice.one("", "x", "y")},
    )


def node_selector(dice):
    return dice.one({"disk": "ssd"}, {ZONE: dice.choice(ZONES)}, {"disk": "hdd", ZONE: ZONES[0]})


def node_affinity(dice, names):
    def preference():
        return {"weight": dice.randint(1, 100), "preference": _term(dice, names)}

    return dice.fields(
        **{
            REQUIRED: (0.55, lambda: {"nodeSelectorTerms": _required_terms(dice, names)}),
            PREFERRED: (0.7, lambda: dice.several(preference, 3)),
        }
    )


def _required_terms(dice, names):
    def by_name(*chosen):
        return {"matchFields": [expression("metadata.name", "In", name) for name in chosen]}

    match dice.deal(*range(10)):
        case 0:
            return [by_name(name) for name in dice.some([*names, "absent"], 4)]
        case 1:
            return [by_name(name) | _label_term(dice) for name in dice.some(names, 4)]
        case 2:
            return [by_name(*dice.sample(names, 2))]
        case 3:
            return [{"matchExpressions": [expression("generation", "Gt", "x")]}, _label_term(dice)]
    return dice.several(lambda: _term(dice, names))


def _term(dice, names):
    if dice.chance(0.05):
        return {}
    field = expression("metadata.name", dice.one("In", "NotIn", "NotIn"), dice.choice(names))
    return _label_term(dice) | dice.fields(matchFields=(0.15, lambda: [field]))


def _label_term(dice):
    def requirement():
        return dice.one(
            expression(ZONE, dice.one("In", "NotIn"), *dice.some(ZONES)),
            expression(RACK, "NotIn", dice.one("r1", "")),
            expression("disk", dice.one("In", "NotIn"), "ssd"),
            expression(dice.one("disk", RACK), dice.one("Exists", "Exists", "DoesNotExist")),
            expression("generation", dice.one("Gt", "Lt"), dice.one("1", "3", "7", "10")),
        )

    return {"matchExpressions": dice.several(requirement)}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}
