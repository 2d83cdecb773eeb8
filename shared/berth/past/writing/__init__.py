"""The model as Kubernetes objects: the inverse of `berth.objects`."""

from berth.past.writing.kinds import as_manifest
from berth.past.writing.parts import Json

__all__ = ["Json", "as_manifest"]
