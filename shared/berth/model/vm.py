"""KubeVirt's objects, as far as they decide where a virtual machine can run."""

from berth.model.base import NamespacedObject
from berth.model.pod import Toleration
from berth.model.selectors import NodeTerm, Selector


class VirtualMachineInstance(NamespacedObject, frozen=True):
    uid: str = ""
    phase: str = "Pending"
    node: str | None = None
    architecture: str = ""
    invtsc: str | None = None
    """The policy that makes the CPU feature mandatory, `require` or `force`."""
    reenlightenment: bool = False
    hint: int | None = None
    """`status.topologyHints.tscFrequency`, in Hz. KubeVirt leaves 0 where no node has one."""
    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] | None = None
    """Its required node affinity."""
    tolerations: tuple[Toleration, ...] = ()
    unmigratable: str | None = None
    """KubeVirt's reason for `LiveMigratable=False`."""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class KubeVirt(NamespacedObject, frozen=True):
    minimum_tsc_frequency: int | None = None
    """In Hz. It overrides the hint of every new virtual machine."""
