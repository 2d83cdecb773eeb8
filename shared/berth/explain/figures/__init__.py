"""The figures behind the built-in filters' rejections.

The plugin alone decides which nodes it rejects. A function here splits those nodes by cause and
words each; whatever it leaves out is shown with the plugin's own reason.
"""

from collections.abc import Callable, Iterable

from berth.engine.plugin import Plugin, Rejection
from berth.explain.case import Case, Objection
from berth.explain.figures import load, neighbours, nodes, room, volumes, zones

Describer = Callable[[Case, Plugin, list[Rejection]], Iterable[Objection]]

DESCRIBERS: dict[str, Describer] = {
    "NodeUnschedulable": nodes.cordons,
    "TaintToleration": nodes.taints,
    "NodeAffinity": nodes.labels,
    "NodePorts": room.ports,
    "NodeResourcesFit": room.resources,
    "VolumeRestrictions": volumes.sharing,
    "NodeVolumeLimits": volumes.limits,
    "VolumeBinding": volumes.reach,
    "VolumeZone": volumes.reach,
    "PodTopologySpread": neighbours.spread,
    "InterPodAffinity": neighbours.affinity,
    "LoadAwareScheduling": load.usage,
    "NodeResourceTopologyMatch": zones.alignment,
}
