"""Generated scheduler profiles."""

from tests.differential import nodes, pods
from tests.differential.nodes import FPGA, GPU, HUGEPAGES, PREFERRED, REQUIRED, expression

_FILTERS = (
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "PodTopologySpread",
    "InterPodAffinity",
)
SCORERS = (
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
)
_RESOURCES = ("cpu", "memory", "ephemeral-storage", GPU, HUGEPAGES, "pods")
_STRATEGIES = ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")


def make_profiles(dice):
    """The defaults, and one profile for each strategy with everything else varied."""
    varied = [
        {
            "schedulerName": strategy.lower(),
            "plugins": _plugins(dice),
            "pluginConfig": [
                {"name": name, "args": args} for name, args in _arguments(dice, strategy).items()
            ],
        }
        for strategy in _STRATEGIES
    ]
    return [{"schedulerName": "defaults"}, *varied]


def _plugins(dice):
    def listed(names, most):
        return [{"name": name} for name in dice.some(names, most)]

    def weighted(most):
        return [
            entry | dice.fields(weight=(0.8, lambda: dice.randint(1, 9)))
            for entry in listed(SCORERS, most)
        ]

    return {
        "multiPoint": dice.fields(enabled=(0.5, lambda: weighted(3))),
        "preFilter": dice.fields(enabled=(0.3, lambda: listed(_FILTERS[2:], 5))),
        "filter": dice.fields(
            enabled=(0.6, lambda: listed(_FILTERS, 8)),
            disabled=(0.25, lambda: listed(_FILTERS[:5], 1)),
        ),
        "score": dice.fields(
            enabled=(0.7, lambda: weighted(5)),
            disabled=(0.3, lambda: listed((*SCORERS, "*"), 2)),
        ),
    }


def _arguments(dice, strategy):
    balanced = [{"name": name, "weight": 1} for name in dice.some(_RESOURCES, 5)]
    return {"NodeResourcesFit": _fit(dice, strategy)} | dice.fields(
        NodeResourcesBalancedAllocation=(0.7, lambda: {"resources": balanced}),
        NodeAffinity=(0.5, lambda: {"addedAffinity": _added_affinity(dice)}),
        PodTopologySpread=(0.6, lambda: _default_spread(dice)),
        InterPodAffinity=(0.6, lambda: _inter_pod(dice)),
    )


def _fit(dice, strategy):
    resources = [{"name": name, "weight": dice.randint(1, 7)} for name in dice.some(_RESOURCES, 5)]
    scoring = {"type": strategy} | dice.fields(resources=(0.8, lambda: resources))
    if strategy == "RequestedToCapacityRatio":
        points = sorted(dice.sample(range(0, 101, 5), dice.randint(2, 4)))
        shape = [{"utilization": point, "score": dice.randint(0, 10)} for point in points]
        scoring["requestedToCapacityRatio"] = {"shape": shape}
    return {"scoringStrategy": scoring} | dice.fields(
        ignoredResources=(0.3, lambda: dice.some((GPU, HUGEPAGES, "cpu"))),
        ignoredResourceGroups=(0.3, lambda: [FPGA.partition("/")[0]]),
    )


def _added_affinity(dice):
    def away_from_a_zone():
        return {"matchExpressions": [expression(nodes.ZONE, "NotIn", dice.choice(nodes.ZONES))]}

    required = {REQUIRED: {"nodeSelectorTerms": [away_from_a_zone()]}}
    preferred = {PREFERRED: [{"weight": dice.randint(1, 100), "preference": away_from_a_zone()}]}
    return (required | preferred, required, preferred)[dice.deal(0, 1, 2)]


def _default_spread(dice):
    listed = dice.fields(defaultConstraints=(0.85, lambda: pods.spread_constraints(dice)))
    return {"defaultingType": "List", **listed}


def _inter_pod(dice):
    return {
        "hardPodAffinityWeight": dice.one(0, 1, 40),
        "ignorePreferredTermsOfExistingPods": dice.chance(0.4),
    }
