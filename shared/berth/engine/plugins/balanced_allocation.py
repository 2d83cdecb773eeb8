import numpy as np

from berth.engine.arrays import MAX_SCORE, Mask, Numbers
from berth.engine.cluster import Cluster
from berth.engine.plugin import Args, Plugin
from berth.engine.resource_weights import CPU_AND_MEMORY, ResourceWeight, scored_resources
from berth.engine.resources import Columns, ResourceIndex
from berth.model.pod import Pod


class BalancedAllocationArgs(Args, frozen=True):
    resources: tuple[ResourceWeight, ...] = CPU_AND_MEMORY


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes on which the pod would leave all resources about equally full."""

    args_type = BalancedAllocationArgs

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        names = [name for name, _ in scored_resources(self.args.resources, pod.requests)]
        amounts = [pod.requests.get(name, 0) for name in names]
        if not any(amounts):
            return None
        if len(names) == 1:
            return MAX_SCORE
        resources = cluster.table.index(ResourceIndex)
        columns = [resources.columns(name) for name in names]
        shares = [_share(*pair) for pair in zip(columns, amounts, strict=True)]
        offered = [column.offered for column in columns]
        if len(names) == 2:
            half = cluster.table.cached(("half", *names), lambda: (offered[0] & offered[1]) / 2)
            deviation = _of_two(shares, half)
        else:
            deviation = _of_many(shares, offered)
        np.subtract(1.0, deviation, out=deviation)
        deviation *= float(MAX_SCORE)
        return np.trunc(deviation, out=deviation)


def _share(columns: Columns, request: int) -> Numbers:
    share = columns.used + float(request)
    np.minimum(share, columns.allocatable, out=share)
    share /= columns.divisor
    return share


def _of_two(shares: list[Numbers], half: Numbers) -> Numbers:
    """`half` is 0 for a node that lacks either resource."""
    deviation = shares[0]
    deviation -= shares[1]
    np.abs(deviation, out=deviation)
    deviation *= half
    return deviation


def _of_many(shares: list[Numbers], offered: list[Mask]) -> Numbers:
    """Standard deviation over the resources that each node offers."""
    share, counted = np.array(shares), np.array(offered)
    count = np.maximum(counted.sum(axis=0), 1)
    squares = (share - share.sum(axis=0) / count) ** 2 * counted
    # For two, kube-scheduler takes half the gap, which rounds differently in the last bit.
    half_gap = (share.max(axis=0) - np.where(counted, share, 1).min(axis=0)) / 2
    deviation: Numbers = np.where(count == 2, half_gap, np.sqrt(squares.sum(axis=0) / count))
    return deviation
