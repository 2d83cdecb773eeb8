"""Which pod and container a process is in, from the text of /proc/PID/cgroup."""

import re
from typing import NamedTuple

_HEX = "[0-9a-f]"
# A UID, with `_` for `-` under systemd; or the 32 digits of a static pod's configuration hash.
_POD = re.compile(
    rf"pod({_HEX}{{8}}(?:[-_]{_HEX}{{4}}){{3}}[-_]{_HEX}{{12}}|{_HEX}{{32}})(?!{_HEX})"
)
_CONTAINER = re.compile(
    r"(?:\.slice)?(?::[^:/]*:|/(?:cri-containerd-|crio-conmon-|crio-|docker-)?)([^/ ]*)"
)


class Place(NamedTuple):
    pod_uid: str
    container_id: str
    """Empty for a process in the pod's own cgroup."""


def place_of(cgroups: str) -> Place | None:
    """cgroup v1 has a line a hierarchy, and some may stop short of the container or the pod."""
    found = None
    for line in cgroups.split("\n"):
        place = _place_in(line.split(":", 2)[-1])
        if place and place.container_id:
            return place
        found = found or place
    return found


def _place_in(path: str) -> Place | None:
    # From inside another pod's cgroup namespace, what the two paths share is replaced by `..`.
    if "kubepods" not in path and not path.startswith("/../"):
        return None
    pods = list(_POD.finditer(path))
    if not pods:
        return None
    innermost = pods[-1]  # A node may itself run in a pod.
    container = _CONTAINER.match(path, innermost.end())
    container_id = container[1].removesuffix(".scope") if container else ""
    return Place(innermost[1].replace("_", "-"), container_id)
