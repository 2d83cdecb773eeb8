"""Adds up the scores and picks the best nodes. Ties follow a hash of the pod and the node."""

import numpy as np

from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError
from berth.engine.registry import BUILT_IN
from berth.engine.state.arrays import MAX_SCORE, Mask, Numbers, stable_hash
from berth.engine.state.cluster import Cluster
from berth.engine.state.table import Index, NodeTable
from berth.model.decision import Candidate
from berth.model.node import Node
from berth.model.pod import Pod, full_name

_SAMPLE_MIN = 100
_BEYOND_ANY_SCORE = 1e300
# With these bits on top, any 52 below them read as a double from 0.25 up to 0.5.
_QUARTER_BITS = int(np.float64(0.25).view(np.uint64))

WeightedScores = list[tuple[str, Numbers | int]]


class _NodeHashes(Index):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.bits = np.full(table.size, _QUARTER_BITS, np.uint64)

    def count_node(self, node: Node, row: int, sign: int) -> None:
        self.bits[row] = _QUARTER_BITS | stable_hash(node.name)


def tie_break(pod: Pod, table: NodeTable) -> Numbers:
    """A fraction for each node: added to whole scores, it orders ties and nothing else."""
    return (table.index(_NodeHashes).bits ^ stable_hash(full_name(pod))).view(np.float64)


def sample(pod: Pod, table: NodeTable, feasible: Mask, percentage: int) -> Mask:
    """As many feasible nodes as `percentageOfNodesToScore` asks for."""
    if not percentage:
        return feasible
    wanted = max(_SAMPLE_MIN, table.node_count * percentage // 100)
    if np.count_nonzero(feasible) <= wanted:
        return feasible
    order = tie_break(pod, table) * feasible
    sampled: Mask = order >= np.partition(order, -wanted)[-wanted]
    return sampled


def run_scorers(pod: Pod, pipeline: Pipeline, cluster: Cluster, feasible: Mask) -> WeightedScores:
    weighted: WeightedScores = []
    for name, plugin, weight in pipeline.scorers:
        try:
            scores = plugin.score(pod, cluster, feasible)
            if scores is not None and name not in BUILT_IN:
                scores = _checked(scores, feasible)
        except Exception as error:
            raise AttemptError.of(plugin, "Score", error) from error
        if scores is not None:
            weighted.append((name, scores if weight == 1 else scores * weight))
    return weighted


def _checked(scores: Numbers | int, feasible: Mask) -> Numbers:
    """Another package's scores, which could otherwise outweigh every other plugin."""
    values = np.where(feasible, scores, 0.0)
    if not ((values >= 0) & (values <= MAX_SCORE)).all():
        raise ValueError(f"it gave a score outside 0 to {MAX_SCORE}")
    whole: Numbers = np.trunc(values)
    return whole


def best(
    pod: Pod, table: NodeTable, feasible: Mask, scores: WeightedScores, count: int
) -> tuple[Candidate, ...]:
    """The `count` best nodes, best first. There must be that many feasible ones."""
    rank = tie_break(pod, table)
    columns, uniform = [], {}
    for name, values in scores:
        if isinstance(values, np.ndarray):
            rank += values
            columns.append((name, values))
            uniform[name] = 0  # Holds the name's place in the order.
        else:
            uniform[name] = values
    candidates = []
    for _ in range(count):
        row = int(rank.argmax())
        if not feasible.item(row):
            rank -= ~feasible * _BEYOND_ANY_SCORE  # Masking would branch on every node.
            row = int(rank.argmax())
        rank[row] = -np.inf
        by_plugin = uniform.copy()
        for name, values in columns:
            by_plugin[name] = int(values.item(row))
        candidates.append(Candidate(table.names[row], sum(by_plugin.values()), by_plugin))
    return tuple(candidates)
