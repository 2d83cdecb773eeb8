"""What a file written for kube-scheduler may name beyond Berth's own plugins and arguments."""

PREEMPTION = "DefaultPreemption"

DEFAULT_PLUGINS = ("PrioritySort", "DynamicResources", "DefaultBinder")
"""Known by name, though the registry has no class for them."""

RETIRED_PLUGINS = ("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits", "SelectorSpread")
"""Older files name these. NodeVolumeLimits and PodTopologySpread took over their work."""

IDLE_POINTS = {
    "DynamicResources": ("preEnqueue", "filter", "postFilter"),
    PREEMPTION: ("preEnqueue",),
    "VolumeBinding": ("score",),
}
"""Where kube-scheduler lets a plugin be enabled even if Berth has nothing to run there."""

ARGUMENTS = {
    "DynamicResources": ("filterTimeout",),
    "LoadAwareScheduling": ("estimator", "supportedResources"),
    "NodeResourceTopologyMatch": ("cache", "cacheResyncPeriodSeconds", "discardReservedNodes"),
    "VolumeBinding": ("shape",),
}
"""Accepted even if the plugin's `args_type` lacks them."""
