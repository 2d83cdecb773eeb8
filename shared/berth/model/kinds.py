"""Every kind of object that the log can hold."""

from berth.model.budget import PodDisruptionBudget
from berth.model.groups import Namespace, ReplicaSet, ReplicationController, Service, StatefulSet
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.storage import StorageObject
from berth.model.strategy import ConfigMap
from berth.model.topology import NodeResourceTopology
from berth.model.usage import NodeMetric
from berth.model.vm import KubeVirt, VirtualMachineInstance

AnyObject = (
    Node
    | Pod
    | Namespace
    | Service
    | ReplicaSet
    | StatefulSet
    | ReplicationController
    | PodDisruptionBudget
    | StorageObject
    | NodeResourceTopology
    | NodeMetric
    | ConfigMap
    | VirtualMachineInstance
    | KubeVirt
)
