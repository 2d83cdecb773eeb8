"""The protobuf messages of the kubelet's PodResources API, as far as a scan reads them.

They are declared here and built on import, so that no generated code ties us to one protobuf.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "v1.PodResourcesLister"

# A message's fields are numbered from 1 in this order. A list means that the field repeats.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "ListPodResourcesResponse": {"pod_resources": ["PodResources"]},
    "AllocatableResourcesResponse": {
        "devices": ["ContainerDevices"],
        "cpu_ids": ["int64"],
        "memory": ["ContainerMemory"],
    },
    "PodResources": {"name": "string", "namespace": "string", "containers": ["ContainerResources"]},
    "ContainerResources": {
        "name": "string",
        "devices": ["ContainerDevices"],
        "cpu_ids": ["int64"],
        "memory": ["ContainerMemory"],
    },
    "ContainerDevices": {
        "resource_name": "string",
        "device_ids": ["string"],
        "topology": "TopologyInfo",
    },
    "ContainerMemory": {"memory_type": "string", "size": "uint64", "topology": "TopologyInfo"},
    "TopologyInfo": {"nodes": ["NUMANode"]},
    "NUMANode": {"ID": "int64"},
}
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"string": _Field.TYPE_STRING, "int64": _Field.TYPE_INT64, "uint64": _Field.TYPE_UINT64}


def _field(name: str, number: int, declared: str | list[str]) -> _Field:
    kind = declared if isinstance(declared, str) else declared[0]
    label = _Field.LABEL_OPTIONAL if isinstance(declared, str) else _Field.LABEL_REPEATED
    if kind in _SCALARS:
        return _Field(name=name, number=number, label=label, type=_SCALARS[kind])
    return _Field(name=name, number=number, label=label, type_name=f".v1.{kind}")


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="api.proto", package="v1", syntax="proto3")
    for message, fields in _MESSAGES.items():
        numbered = [_field(name, n, kind) for n, (name, kind) in enumerate(fields.items(), 1)]
        file.message_type.add(name=message, field=numbered)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()
ListReply = _CLASSES["v1.ListPodResourcesResponse"]
AllocatableReply = _CLASSES["v1.AllocatableResourcesResponse"]
