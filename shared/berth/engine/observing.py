"""Judges where another scheduler put a pod, against the state just before it landed."""

import numpy as np

from berth.engine.attempt import Finding
from berth.engine.cluster import Cluster
from berth.engine.filtering import run_filters
from berth.engine.pipeline import Pipeline
from berth.engine.ranking import best, run_scorers
from berth.engine.verdicts import Verdicts
from berth.model.decision import Observation
from berth.model.pod import Pod


def observe(pod: Pod, node: str, pipeline: Pipeline, cluster: Cluster, top: int | None) -> Finding:
    """Every node is judged, and no extender is asked."""
    table, verdicts = cluster.table, run_filters(pod, pipeline, cluster)
    row = table.row_of.get(node)
    if pod.unsupported or pod.unreadable:
        return unjudged(pod, node, str(verdicts.refusal))
    if row is None or not table.present[row]:
        return unjudged(pod, node, "Berth had not seen that node")
    feasible, count = verdicts.feasible, int(np.count_nonzero(verdicts.feasible))
    scores = run_scorers(pod, pipeline, cluster, feasible) if count else []
    candidates = best(pod, table, feasible, scores, min(top or count, count))
    if feasible[row]:
        totals = np.zeros(table.size)
        for _, values in scores:
            totals += values
        rank = 1 + int(np.count_nonzero(totals[feasible] > totals[row]))
        seen = Observation(pod.scheduler, "best" if rank == 1 else "lower", rank, int(totals[row]))
        opinion = f"Berth ranks it {rank} of {count}"
        if rank > 1:
            opinion += f", {candidates[0].total - seen.total} points behind {candidates[0].node}"
    else:
        objections = _objections(pod, row, pipeline, cluster, verdicts)
        seen = Observation(pod.scheduler, "infeasible", objections=objections)
        opinion = f"Berth finds it infeasible: {', '.join(objections)}"
    message = _message(pod, node, opinion)
    return Finding("observed", message, count, verdicts.reasons(), candidates, observation=seen)


def unjudged(pod: Pod, node: str, why: str) -> Finding:
    seen = Observation(pod.scheduler, "unjudged", objections=(why,))
    return Finding("observed", _message(pod, node, why), observation=seen)


def _message(pod: Pod, node: str, opinion: str) -> str:
    return f"Reconstruction: {pod.scheduler} chose {node}. {opinion}."


def _objections(
    pod: Pod, row: int, pipeline: Pipeline, cluster: Cluster, verdicts: Verdicts
) -> tuple[str, ...]:
    """Every filter's, not only the first's."""
    if verdicts.refusal:
        return (verdicts.refusal,)
    later = (rejection for plugin in pipeline.filters for rejection in plugin.filter(pod, cluster))
    return tuple(dict.fromkeys(r.reason for r in (*verdicts.rejections, *later) if r.nodes[row]))
