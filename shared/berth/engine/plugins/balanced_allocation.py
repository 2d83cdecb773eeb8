import numpy as np

from berth.engine.plugin import Args, Plugin
from berth.engine.plugins.node_resources_fit import CPU_AND_MEMORY, ResourceWeight, scored_resources
from berth.engine.state.arrays import MAX_SCORE, Mask, Numbers
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import Columns, ResourceIndex
from berth.model.pod import Pod


class BalancedAllocationArgs(Args, frozen=True):
    resources: tuple[ResourceWeight, ...] = CPU_AND_MEMORY


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes on which the pod would leave all resources about equally full.

    From Kubernetes 1.36, it prefers those whose balance the pod would improve the most.
    """

    args_type = BalancedAllocationArgs

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        scored = scored_resources(self.args.resources, pod.requests)
        amounts = [pod.requests.get(name, 0) for name, _ in scored]
        if not any(amounts):
            return None
        resources = cluster.table.index(ResourceIndex)
        columns = [resources.columns(name) for name, _ in scored]
        with_pod = _balance(columns, amounts)
        if not cluster.ledger.scores_like(36):
            return with_pod
        gain, half = with_pod - _balance(columns, [0] * len(columns)), MAX_SCORE // 2
        return half + (half + gain) // 2


def _balance(columns: list[Columns], amounts: list[int]) -> Numbers | int:
    if len(columns) == 1:
        return MAX_SCORE
    shares = list(map(_share, columns, amounts))
    scores = _of_two(shares, columns) if len(columns) == 2 else _of_many(shares, columns)
    return np.trunc(scores, out=scores)


def _share(columns: Columns, request: int) -> Numbers:
    doubles = columns.doubles()
    share = doubles.used + float(request)
    if not columns.is_ample(request):
        np.minimum(share, doubles.allocatable, out=share)
    share /= doubles.divisor
    return share


def _of_two(shares: list[Numbers], columns: list[Columns]) -> Numbers:
    """The deviation is half the gap. Halving is exact, so it can wait for the last step."""
    gap = shares[0]
    gap -= shares[1]
    np.abs(gap, out=gap)
    if not (columns[0].is_ample(0) and columns[1].is_ample(0)):
        gap *= columns[0].offered & columns[1].offered
    scores = np.subtract(2.0, gap, out=gap)
    scores *= MAX_SCORE / 2
    return scores


def _of_many(shares: list[Numbers], columns: list[Columns]) -> Numbers:
    """By the standard deviation over the resources that each node offers."""
    share, counted = np.array(shares), np.array([each.offered for each in columns])
    count = np.maximum(counted.sum(axis=0), 1)
    squares = (share - share.sum(axis=0) / count) ** 2 * counted
    # For two, kube-scheduler takes half the gap, which rounds differently in the last bit.
    half_gap = (share.max(axis=0) - np.where(counted, share, 1).min(axis=0)) / 2
    deviation: Numbers = np.where(count == 2, half_gap, np.sqrt(squares.sum(axis=0) / count))
    return (1 - deviation) * MAX_SCORE
