"""A profile's plugins, built and sorted into phases."""

from collections.abc import Mapping
from copy import copy
from itertools import compress
from operator import attrgetter

import msgspec

from berth.engine.plugin import Plugin
from berth.engine.plugins.devices.plugin import DynamicResources
from berth.engine.plugins.gang_scheduling import GangScheduling
from berth.engine.plugins.node_declared_features import NodeDeclaredFeatures
from berth.engine.plugins.node_name import NodeName
from berth.engine.plugins.node_ports import NodePorts
from berth.engine.plugins.node_resources_fit import NodeResourcesFit
from berth.engine.plugins.volumes.node_volume_limits import NodeVolumeLimits
from berth.engine.plugins.volumes.volume_binding import VolumeBinding
from berth.engine.plugins.volumes.volume_restrictions import VolumeRestrictions
from berth.engine.plugins.volumes.volume_zone import VolumeZone
from berth.errors import InputError
from berth.model.config import Profile
from berth.model.pod import Pod

_PREEMPTION = "DefaultPreemption"
# These plugins pass a pod that has none of these fields, so they need not be called.
_FILTERS_ONLY_WITH: dict[type[Plugin], set[str]] = {
    NodeName: {"node"},
    GangScheduling: {"gang"},
    NodePorts: {"host_ports"},
    NodeDeclaredFeatures: {"required_features"},
    VolumeRestrictions: {"claims", "disks"},
    NodeVolumeLimits: {"claims", "disks"},
    VolumeBinding: {"claims"},
    VolumeZone: {"claims"},
}
_FIELDS = sorted(set().union(*_FILTERS_ONLY_WITH.values()))
_fields_of = attrgetter(*_FIELDS)


class Pipeline:
    def __init__(self, profile: Profile, registry: Mapping[str, type[Plugin]]) -> None:
        self.profile = profile
        built: dict[str, Plugin] = {}

        def plugin(name: str) -> Plugin:
            if name not in registry:
                raise InputError(f"profile {profile.name}: the plugin {name} is not installed")
            if name not in built:
                kind = registry[name]
                try:
                    args = msgspec.convert(profile.args.get(name, {}), kind.args_type)
                except msgspec.ValidationError as error:
                    wrong = f"the arguments of {name} are wrong: {error}"
                    raise InputError(f"profile {profile.name}: {wrong}") from error
                built[name] = kind(args)
            return built[name]

        self.gates = [plugin(name) for name in profile.gates]
        self.prefilters = [plugin(name) for name in profile.prefilters]
        filters = [plugin(name) for name in profile.filters]
        self.filters = [item for item in filters if not item.steers]
        self.reservers = [item for item in self.filters if item.implements("reserve")]
        self.preemption = plugin(_PREEMPTION) if _PREEMPTION in profile.post_filters else None
        self.devices = next((f for f in self.filters if isinstance(f, DynamicResources)), None)
        self.gangs = next((f for f in self.filters if isinstance(f, GangScheduling)), None)
        self.deallocates = DynamicResources.__name__ in profile.post_filters
        for item in self.filters:
            if isinstance(item, NodeResourcesFit):
                item.leaves_to_devices = self.devices is not None
        self.scorers = [(name, plugin(name), weight) for name, weight in profile.scores.items()]
        self.noters = [item for item in built.values() if item.implements("note")]
        self._by_fields: dict[tuple[bool, ...], tuple[list[Plugin], list[Plugin]]] = {}
        self.steering: Pipeline | None = None
        """A copy for `run_filters` that has just the filters which steer, if there are any."""
        if steering := [item for item in filters if item.steers]:
            only = self.steering = copy(self)
            only.gates, only.prefilters, only.filters = [], [], steering
            only._by_fields = {}

    def judging(self, pod: Pod) -> tuple[list[Plugin], list[Plugin]]:
        """The prefilters and the filters, without those that have nothing to say of the pod."""
        has = tuple(map(bool, _fields_of(pod)))
        if has not in self._by_fields:
            fields = set(compress(_FIELDS, has))
            idle = {kind for kind, read in _FILTERS_ONLY_WITH.items() if not read & fields}
            self._by_fields[has] = (
                [item for item in self.prefilters if type(item) not in idle],
                [item for item in self.filters if type(item) not in idle],
            )
        return self._by_fields[has]
