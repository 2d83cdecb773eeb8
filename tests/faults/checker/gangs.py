"""Promise 7. A member is named `gang-N-of-MINIMUM-INDEX`, and each gang has just its minimum."""

import re
from collections import Counter, defaultdict

from tests.audit import copies_that_fit

RACK = "example.com/rack"

_MEMBER = re.compile(r"(gang-[0-9]+-of-[0-9]+)-[0-9]+")


def gang_of(pod_name):
    found = _MEMBER.fullmatch(pod_name)
    return found and found[1]


def minimum_of(gang):
    return int(gang.rpartition("-")[2])


def is_member(pod):
    """A fault may recreate a member's name as an ordinary pod."""
    is_for_gangs = "gangs" in pod["spec"].get("nodeSelector", {}).values()
    return is_for_gangs and bool(gang_of(pod["metadata"]["name"]))


def by_gang(cluster):
    gangs = defaultdict(list)
    for pod in filter(is_member, cluster.pods.values()):
        if "deletionTimestamp" not in pod["metadata"]:
            gangs[gang_of(pod["metadata"]["name"])].append(pod)
    return gangs


def no_gang_is_decided_in_part(cluster, streams):
    """Within one message of the log, with no more counted as placed than ever had a node."""
    had_a_node = defaultdict(set)
    for landing in cluster.landings:
        had_a_node[gang_of(landing.pod)].add(landing.pod)
    for placed in streams.gang_placements.values():
        had_a_node[placed[0]["gang"]["name"]].update(each["pod"]["name"] for each in placed)
    for placed in streams.gang_placements.values():
        attempt, names = placed[0]["gang"], {each["pod"]["name"] for each in placed}
        before = min(attempt["counted"], len(had_a_node[attempt["name"]] - names))
        if before + len(placed) < minimum_of(attempt["name"]):
            yield f"7: {attempt['name']} had only {len(placed)} placed at once, beside {before}"
    for landing in cluster.member_landings:
        if (logged := streams.logged.get(landing.decision)) and not logged.with_gang:
            yield f"7: {landing.pod} was decided alone (decision {landing.decision})"


def no_gang_is_left_short(cluster, refused_uids):
    for name, members in by_gang(cluster).items():
        nodes = [node for pod in members if (node := pod["spec"].get("nodeName"))]
        if len({cluster.nodes[node]["metadata"]["labels"][RACK] for node in nodes}) > 1:
            yield f"7: {name} is in more than one rack"
        is_refused = any(pod["metadata"].get("uid") in refused_uids for pod in members)
        if 0 < len(nodes) < minimum_of(name) <= len(members) and not is_refused:
            yield f"7: {name} is left with {len(nodes)} members bound"


def every_gang_that_fits_is_bound(cluster):
    racked = [node for node in cluster.nodes.values() if RACK in node["metadata"]["labels"]]
    names = {node["metadata"]["name"]: node["metadata"]["labels"][RACK] for node in racked}
    placed = [pod for pod in cluster.pods.values() if pod["spec"].get("nodeName") in names]
    for name, members in by_gang(cluster).items():
        if len(members) < minimum_of(name) or any(pod["spec"].get("nodeName") for pod in members):
            continue
        slots = Counter()
        for node, copies in copies_that_fit(racked, placed, members[0]).items():
            slots[names[node]] += copies
        if max(slots.values(), default=0) >= len(members):
            yield f"3: {name} fits in a rack, but is not bound"
