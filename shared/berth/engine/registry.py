"""The plugins by name, in kube-scheduler's order, which decides the reason that a node reports."""

from berth.engine.plugin import Plugin
from berth.engine.plugins import (
    balanced_allocation,
    default_preemption,
    image_locality,
    inter_pod_affinity,
    load_aware,
    node_affinity,
    node_name,
    node_ports,
    node_resource_topology,
    node_resources_fit,
    node_unschedulable,
    node_volume_limits,
    pod_topology_spread,
    scheduling_gates,
    taint_toleration,
    volume_binding,
    volume_restrictions,
    volume_zone,
)

BUILT_IN: dict[str, type[Plugin]] = {
    plugin.__name__: plugin
    for plugin in (
        scheduling_gates.SchedulingGates,
        node_unschedulable.NodeUnschedulable,
        node_name.NodeName,
        taint_toleration.TaintToleration,
        node_affinity.NodeAffinity,
        node_ports.NodePorts,
        node_resources_fit.NodeResourcesFit,
        volume_restrictions.VolumeRestrictions,
        node_volume_limits.NodeVolumeLimits,
        volume_binding.VolumeBinding,
        volume_zone.VolumeZone,
        pod_topology_spread.PodTopologySpread,
        inter_pod_affinity.InterPodAffinity,
        default_preemption.DefaultPreemption,
        balanced_allocation.NodeResourcesBalancedAllocation,
        image_locality.ImageLocality,
        load_aware.LoadAwareScheduling,
        node_resource_topology.NodeResourceTopologyMatch,
    )
}
