"""Judges a cluster from plain manifests. It shares no code with Berth.

It knows pods whose only constraint is their containers' requests.
"""

import re
from collections import Counter

_UNITS = {"": 1000, "m": 1} | {f"{u}i": 1000 * 1024 ** (n + 1) for n, u in enumerate("KMGT")}
_UNITS |= {unit: 1000 * 1000 ** (n + 1) for n, unit in enumerate("kMGT")}


def _thousandths(quantities):
    parsed = {name: re.fullmatch(r"(\d+)(\w*)", text) for name, text in quantities.items()}
    return Counter({name: int(match[1]) * _UNITS[match[2]] for name, match in parsed.items()})


def _demand(pod):
    demand = Counter(pods=1000)
    for container in pod["spec"]["containers"]:
        demand.update(_thousandths(container["resources"].get("requests", {})))
    return demand


def _room(nodes, pods):
    room = {n["metadata"]["name"]: _thousandths(n["status"]["allocatable"]) for n in nodes}
    for pod in pods:
        if pod["spec"].get("nodeName"):
            room[pod["spec"]["nodeName"]].subtract(_demand(pod))
    return room


def overfilled_nodes(nodes, pods):
    return [name for name, left in _room(nodes, pods).items() if min(left.values()) < 0]


def waiting_pods_that_fit(nodes, pods):
    rooms = _room(nodes, pods).values()
    waiting = {p["metadata"]["name"]: _demand(p) for p in pods if not p["spec"].get("nodeName")}
    return [
        name
        for name, demand in waiting.items()
        if any(all(room[key] >= amount for key, amount in demand.items()) for room in rooms)
    ]
