"""The codes for why a pod cannot go to a node, and the only place where they become text.

Logic tests a code, as in `rejection.code is Reason.UNTOLERATED_TAINT`, and never reads the text.
A code's value is its text, with `{}` for each of its figures. Decisions store only the text, so to
ask whether a stored decision has some reason, look up that reason's `sentence`.
"""

from enum import Enum, unique


@unique
class Reason(Enum):
    """What a decision reports. The words are kube-scheduler's wherever it has the same rule."""

    # These refuse the pod whatever the node.
    GATED = "waiting for scheduling gates: [{}]"
    POD_UNREADABLE = "Berth cannot read this pod: {}"
    POD_UNSUPPORTED = "Berth cannot evaluate {}"
    AFFINITY_TERMS_CONFLICT = "pod affinity terms conflict"
    CLAIM_NOT_FOUND = 'persistentvolumeclaim "{}" not found'
    CLAIM_LOOKUP_FAILED = 'looking up PVC {1}/{0}: persistentvolumeclaim "{0}" not found'
    CLAIM_NOT_CREATED_YET = (
        'waiting for ephemeral volume controller to create the persistentvolumeclaim "{}"'
    )
    CLAIM_LOST = 'persistentvolumeclaim "{}" bound to non-existent persistentvolume "{}"'
    CLAIM_TERMINATING = 'persistentvolumeclaim "{}" is being deleted'
    CLAIM_NOT_OWNED = "PVC {} was not created for pod {} (pod is not owner)"
    CLAIM_UNBOUND = "pod has unbound immediate PersistentVolumeClaims"
    CLAIM_WITHOUT_CLASS = "PersistentVolumeClaim had no pv name and storageClass name"
    CLAIM_WITHOUT_VOLUME = "PersistentVolume had no name"
    VOLUME_NOT_FOUND = 'persistentvolume "{}" not found'
    STORAGE_CLASS_NOT_FOUND = 'storageclass.storage.k8s.io "{}" not found'
    RESOURCE_CLAIM_NOT_CREATED_YET = (
        'waiting for the ResourceClaim "{}" to be created from the ResourceClaimTemplate "{}"'
    )
    RESOURCE_CLAIM_NOT_FOUND = 'resourceclaim.resource.k8s.io "{}" not found'
    RESOURCE_CLAIM_TERMINATING = 'resourceclaim "{}" is being deleted'
    RESOURCE_CLAIM_NOT_OWNED = "ResourceClaim {} was not created for pod {} (pod is not owner)"
    DEVICE_CLASS_NOT_FOUND = "request {}: device class {} does not exist"
    DEVICES_UNREAD = "Berth cannot allocate devices: {}"

    # The filters give these node by node.
    NODE_UNSCHEDULABLE = "node(s) were unschedulable"
    OUTSIDE_GANG_DOMAIN = "node(s) were outside the gang's {} domain"
    NODE_NAME = "node(s) didn't match the requested node name"
    UNTOLERATED_TAINT = "node(s) had untolerated taint(s)"
    NODE_NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
    NODE_AFFINITY = "node(s) didn't match Pod's node affinity/selector"
    ENFORCED_NODE_AFFINITY = "node(s) didn't match scheduler-enforced node affinity"
    HOST_PORTS = "node(s) didn't have free ports for the requested pod ports"
    TOO_MANY_PODS = "Too many pods"
    INSUFFICIENT_RESOURCE = "Insufficient {}"
    DISK_CONFLICT = "node(s) had no available disk"
    CLAIM_IN_USE = (
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
        " already in-use by another pod"
    )
    MAX_VOLUME_COUNT = "node(s) exceed max volume count"
    CSI_DRIVER_MISSING = "{} CSI driver is not installed on the node"
    BOUND_VOLUME_MISSING = (
        "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
    )
    VOLUME_NODE_AFFINITY = "node(s) didn't match PersistentVolume's node affinity"
    NO_VOLUME_TO_BIND = "node(s) didn't find available persistent volumes to bind"
    NO_STORAGE_CAPACITY = "node(s) did not have enough free storage"
    VOLUME_ZONE = "node(s) had no available volume zone"
    SPREAD = "node(s) didn't match pod topology spread constraints"
    SPREAD_LABEL_MISSING = f"{SPREAD} (missing required label)"
    POD_AFFINITY = "node(s) didn't match pod affinity rules"
    POD_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
    EXISTING_ANTI_AFFINITY = "node(s) didn't satisfy existing pods anti-affinity rules"
    REQUIRED_FEATURES = "node(s) didn't match Pod's required features"
    CANNOT_ALLOCATE = "cannot allocate all claims"
    INVALID_POOLS = "invalid resource pools were encountered"
    RESOURCE_CLAIM_ELSEWHERE = "resourceclaim not available on the node"
    SEARCH_LIMIT = "claim {}, request {}: the search for devices reached its limit of steps"
    ALLOCATION_ERROR = "{}"
    USAGE_OVER_THRESHOLD = "node(s) {} usage exceed threshold"
    AGGREGATED_USAGE_OVER_THRESHOLD = "node(s) {} aggregated usage exceed threshold"
    USAGE_EXPIRED = "node(s) nodeMetric expired"
    NUMA_CANNOT_ALIGN = "node(s) cannot align the pod to their NUMA zones"
    NUMA_REJECTED_BEFORE = "node(s) rejected a pod of this shape since their last NUMA report"

    # The engine gives these itself.
    NODE_UNREADABLE = "node(s) were closed because Berth could not read them or a pod on them"
    LEFT_TO_NOMINEES = "node(s) were left to the pods nominated to them"
    LEFT_OUT_BY_EXTENDER = "node(s) were left out by extender {}"
    PREEMPTION_NOT_HELPFUL = "Preemption is not helpful for scheduling"
    NO_VICTIMS = "No preemption victims found for incoming pod"
    NOT_SEARCHED = "node(s) were not searched for victims, as the search reached its limit"


@unique
class Cause(Enum):
    """What an explanation groups nodes by. It is finer than a reason: it names the taint, say."""

    CORDONED = "cordoned"
    OUTSIDE_GANG_DOMAIN = "outside its gang's domain {}"
    BEING_DRAINED = "being drained"
    TAINT = "taint {}"
    ASSORTED_TAINTS = "an untolerated taint"
    LABEL_MISMATCH = "no match for {}"
    NODE_AFFINITY = "no match for its node affinity"
    PINNED_TO_OTHER_NODES = "the pod may run only on {}"
    TSC_FREQUENCY = "cannot run {}"
    TSC_LABEL_PENDING = "not yet labelled for {}"
    HOST_PORT = "host port {} taken"
    POD_LIMIT = "pod limit reached"
    INSUFFICIENT_RESOURCE = "too little {}"
    DISK_IN_USE = "disk in use"
    CLAIM_IN_USE = "ReadWriteOncePod PVC {} in use"
    VOLUME_LIMIT = "volume limit reached"
    CSI_DRIVER_MISSING = "CSI driver {} not installed"
    VOLUME_ELSEWHERE = "PVC {} is {}"
    NO_STORAGE_CAPACITY = "too little storage for PVC {}"
    NO_VOLUME = "no volume for PVC {}"
    UNEVEN_SPREAD = "uneven spread over {}"
    SPREAD_LABEL_MISSING = "no {} label to spread by"
    POD_AFFINITY = "no pod with {} nearby"
    POD_ANTI_AFFINITY = "anti-affinity to {}"
    EXISTING_ANTI_AFFINITY = "excluded by another pod's anti-affinity"
    FEATURE_MISSING = "kubelet lacks the feature {}"
    NO_DEVICES_OF_CLASS = "no device of class {1}"
    DEVICE_POOL_INCOMPLETE = "pool of {1} devices incomplete"
    NO_MATCHING_DEVICE = "no device matches request {0}"
    TOO_FEW_DEVICES = "too few devices for request {0}"
    DEVICES_TAINTED = "devices for request {0} tainted"
    DEVICES_IN_USE = "devices for request {0} in use"
    DEVICES_SPLIT = "no devices meet the constraint on {2}"
    FREE_DEVICES_SPLIT = "no free devices meet the constraint on {2}"
    DEVICES_ELSEWHERE = "ResourceClaim {} is allocated elsewhere"
    USAGE_OVER_THRESHOLD = "{} usage over its threshold"
    USAGE_EXPIRED = "usage report expired"
    NUMA_NO_ZONE_FITS = "no NUMA zone fits"
    NUMA_REPORT_PENDING = "awaits a NUMA report"
    NUMA_REJECTED_BEFORE = "its kubelet rejected such a pod"
    NODE_UNREADABLE = "closed: Berth cannot read it"
    HELD_FOR_NOMINEE = "room held for a nominated pod"
    EXTENDER = "refused by an extender ({})"
    NOT_LISTED = "more of its {}"


def sentence(code: Reason | Cause | str, *figures: str) -> str:
    """Extenders and other packages' plugins have no codes, so their own text passes through."""
    if isinstance(code, str):
        return code
    text: str = code._value_  # Several times as fast as `value`, and every decision comes here.
    return text.format(*figures) if figures else text
