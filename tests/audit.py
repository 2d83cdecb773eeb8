"""Judges a cluster from plain manifests. It shares no code with Berth.

It knows pods whose only constraint is their containers' requests, and unshared devices.
"""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache

_UNITS = {unit: Fraction(1000) ** n for n, unit in enumerate([*"num", "", *"kMGTPE"], -2)}
_UNITS |= {f"{unit}i": 1000 * 1024**n for n, unit in enumerate("KMGTPE", 1)}


@lru_cache(maxsize=1024)
def _in_thousandths(quantity):
    number, unit = re.fullmatch(r"([\d.]+(?:e-?\d+)?)(\w*)", quantity).groups()
    return math.ceil(Fraction(number) * _UNITS[unit])


def _thousandths(quantities):
    return Counter({name: _in_thousandths(text) for name, text in quantities.items()})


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


def copies_that_fit(nodes, pods, pod):
    """By node, how many more pods like this one it has room for."""
    demand = _demand(pod)
    return {
        name: max(min(room[key] // amount for key, amount in demand.items()), 0)
        for name, room in _room(nodes, pods).items()
    }


def devices_of(claim):
    """Each as (driver, pool, name)."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(each["driver"], each["pool"], each["device"]) for each in results]


def devices_given_twice(claims):
    counts = Counter(device for claim in claims for device in devices_of(claim))
    return [device for device, count in counts.items() if count > 1]
