"""The cluster and the pods that both schedulers get."""

from tests.builders import HOSTNAME, ZONE, node, pod, pod_term, required, spread

SELECTORS = 200
_SIZES = [("16", "64Gi"), ("32", "128Gi"), ("64", "256Gi")]

RULES = {
    "plain": lambda app: {},
    "zone spread": lambda app: {"topologySpreadConstraints": [spread(app, ZONE)]},
    "host anti-affinity": lambda app: {
        "affinity": required("podAntiAffinity", pod_term(app, HOSTNAME))
    },
}


def nodes(count):
    return [
        node(f"node-{number}", *_SIZES[number % 3], labels={ZONE: f"zone-{number % 10}"})
        for number in range(count)
    ]


def pods(case, numbers, **spec):
    """No two have the same requests, so no result can be reused."""
    return [
        pod(
            f"pod-{number}",
            f"{100 + number % 900}m",
            f"{131_072 + 7 * number}Ki",
            labels={"app": f"app-{number % SELECTORS}"},
            **RULES[case](f"app-{number % SELECTORS}"),
            **spec,
        )
        for number in numbers
    ]
