"""One attempt to place one pod: filter, then rank the nodes that pass, or else preempt."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from berth.engine.extending import Consultation, Extenders
from berth.engine.filtering import LAST_RESORT, filter_with_preference
from berth.engine.pipeline import Pipeline
from berth.engine.preemption.preempt import Preemption, preempt
from berth.engine.ranking import best, run_scorers, sample
from berth.engine.state.arrays import Mask, only_rows
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.verdicts import Verdicts
from berth.model.decision import Candidate, Deallocation, Observation, Outcome, Reservation
from berth.model.pod import Pod

_NO_PREEMPTION = Preemption()
# The victims leave, or the node stops being an option.
_SETTLES_A_NOMINATION = (
    Change.POD_REMOVED | Change.NODE_REMOVED | Change.NODE_TAINTS | Change.NODE_LABELS
)


@dataclass(slots=True)
class AttemptResult:
    outcome: Outcome
    message: str
    feasible_count: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    candidates: tuple[Candidate, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    preemption: Preemption = _NO_PREEMPTION
    deallocation: Deallocation | None = None
    wakes_on: Change = Change.NONE
    observation: Observation | None = None
    notes: tuple[str, ...] = ()


def attempt(
    pod: Pod,
    pipeline: Pipeline,
    cluster: Cluster,
    extenders: Extenders,
    now: datetime,
    top: int | None,
    chosen: int | None = None,
) -> Consultation[AttemptResult]:
    """The pod goes to the row `chosen` if it fits there, whatever the scores and the load."""
    table = cluster.table
    verdicts, preferred = filter_with_preference(pod, pipeline, cluster)
    if extenders.interested:
        yield from extenders.filter(verdicts)
    if chosen is not None and verdicts.feasible[chosen]:
        notes = (LAST_RESORT,) * bool(preferred and not preferred.feasible[chosen])
    else:
        chosen, notes = None, (LAST_RESORT,) * bool(preferred and not verdicts.prefer(preferred))
    feasible_count = int(np.count_nonzero(verdicts.feasible))
    if not feasible_count:
        return (yield from _unschedulable(pod, pipeline, cluster, extenders, now, verdicts))
    scored = _nodes_to_score(pod, pipeline, cluster, verdicts.feasible, chosen)
    scores = run_scorers(pod, pipeline, cluster, scored)
    if extenders.interested:
        scores += yield from extenders.prioritize(scored)
    count = feasible_count if scored is verdicts.feasible else int(np.count_nonzero(scored))
    candidates = best(pod, table, scored, scores, min(top or count, count))
    reserved: tuple[Reservation, ...] = ()
    for plugin in pipeline.reservers:
        reserved += plugin.reserve(pod, cluster, table.row_of[candidates[0].node])
    message = f"{feasible_count}/{table.node_count} nodes are available."
    reasons = verdicts.reasons()
    return AttemptResult(
        "scheduled", message, feasible_count, reasons, candidates, reserved, notes=notes
    )


def _nodes_to_score(
    pod: Pod, pipeline: Pipeline, cluster: Cluster, feasible: Mask, row: int | None
) -> Mask:
    """A pod for which room was made goes there, if it can."""
    if row is None:
        row = cluster.table.row_of.get(cluster.ledger.nominations.get(pod.uid, ""))
    if row is not None and feasible[row]:
        return only_rows(cluster.table.size, [row])
    return sample(pod, cluster.table, feasible, pipeline.profile.percentage_of_nodes_to_score)


def _unschedulable(
    pod: Pod,
    pipeline: Pipeline,
    cluster: Cluster,
    extenders: Extenders,
    now: datetime,
    verdicts: Verdicts,
) -> Consultation[AttemptResult]:
    reasons = verdicts.reasons()
    message = verdicts.summary(reasons)
    result = AttemptResult("unschedulable", message, reasons=reasons, wakes_on=verdicts.wakes_on)
    if pipeline.devices and pipeline.deallocates:
        result.deallocation = pipeline.devices.deallocation(pod, cluster, verdicts.rejections)
        if result.deallocation:
            result.message += f" ResourceClaim {result.deallocation.claim} is to be deallocated."
    if not cluster.table.node_count:
        result.message, result.reasons = "no nodes available to schedule pods", {}
    elif pipeline.preemption and not verdicts.refusal:
        result.preemption = yield from preempt(pod, pipeline, cluster, verdicts, extenders, now)
        if result.preemption.why_not:
            result.message += f" preemption: {result.preemption.why_not}"
        if result.preemption.nominated:
            result.wakes_on |= _SETTLES_A_NOMINATION
    return result
