"""What a file written for kube-scheduler may name beyond Berth's own plugins and arguments."""

PREEMPTION = "DefaultPreemption"

DEFAULT_PLUGINS = (
    "PrioritySort",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "DynamicResources",
    "DefaultBinder",
)
"""Known by name whether or not the registry has a class for them."""

RETIRED_PLUGINS = ("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits", "SelectorSpread")
"""Older files name these. NodeVolumeLimits and PodTopologySpread took over their work."""

IDLE_POINTS = {
    "DynamicResources": ("preEnqueue", "filter", "postFilter"),
    PREEMPTION: ("preEnqueue",),
    "VolumeBinding": ("filter", "score"),
    "VolumeRestrictions": ("filter",),
    "NodeVolumeLimits": ("filter",),
    "VolumeZone": ("filter",),
}
"""Where kube-scheduler lets a plugin be enabled even if Berth has nothing to run there."""

ARGUMENTS = {
    "DynamicResources": ("filterTimeout",),
    "VolumeBinding": ("bindTimeoutSeconds", "shape"),
}
"""Accepted even if the plugin's `args_type` lacks them."""
