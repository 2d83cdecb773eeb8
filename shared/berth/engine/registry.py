"""The plugins by name, in kube-scheduler's order, which decides the reason that a node reports."""

from berth.engine.plugin import Plugin
from berth.engine.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from berth.engine.plugins.default_preemption import DefaultPreemption
from berth.engine.plugins.devices.plugin import DynamicResources
from berth.engine.plugins.gang_scheduling import GangScheduling
from berth.engine.plugins.image_locality import ImageLocality
from berth.engine.plugins.inter_pod_affinity import InterPodAffinity
from berth.engine.plugins.load.plugin import LoadAwareScheduling
from berth.engine.plugins.node_affinity import NodeAffinity
from berth.engine.plugins.node_declared_features import NodeDeclaredFeatures
from berth.engine.plugins.node_name import NodeName
from berth.engine.plugins.node_ports import NodePorts
from berth.engine.plugins.node_resources_fit import NodeResourcesFit
from berth.engine.plugins.node_unschedulable import NodeUnschedulable
from berth.engine.plugins.numa.plugin import NodeResourceTopologyMatch
from berth.engine.plugins.pod_topology_spread import PodTopologySpread
from berth.engine.plugins.scheduling_gates import SchedulingGates
from berth.engine.plugins.taint_toleration import TaintToleration
from berth.engine.plugins.volumes.node_volume_limits import NodeVolumeLimits
from berth.engine.plugins.volumes.volume_binding import VolumeBinding
from berth.engine.plugins.volumes.volume_restrictions import VolumeRestrictions
from berth.engine.plugins.volumes.volume_zone import VolumeZone

BUILT_IN: dict[str, type[Plugin]] = {
    plugin.__name__: plugin
    for plugin in (
        SchedulingGates,
        NodeUnschedulable,
        NodeName,
        GangScheduling,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        NodeDeclaredFeatures,
        DefaultPreemption,
        NodeResourcesBalancedAllocation,
        ImageLocality,
        LoadAwareScheduling,
        NodeResourceTopologyMatch,
    )
}
