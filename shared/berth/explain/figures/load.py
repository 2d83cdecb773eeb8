"""How busy a node is, and how old that figure is."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from berth.engine.load.columns import NodeLoad, report_at
from berth.engine.load.reading import Reading, percent
from berth.engine.plugin import Plugin, Rejection
from berth.engine.plugins.load_aware import EXPIRED, LoadAwareScheduling, exceeded
from berth.explain.case import Case, Objection
from berth.explain.words import amount, counted
from berth.model.pod import Pod

_SECONDS_SHOWN_MAX = 600


def too_busy(resource: str) -> str:
    return f"{resource} usage over its threshold"


def usage(case: Case, plugin: Plugin, rejections: list[Rejection]) -> Iterator[Objection]:
    assert isinstance(plugin, LoadAwareScheduling)
    resource_of = {
        exceeded(name, aggregated=aggregated): name
        for name in plugin.args.resources
        for aggregated in (False, True)
    }
    for rejection in rejections:
        if rejection.reason == EXPIRED:
            yield _expired(case, plugin, rejection)
        else:
            yield _busy(case, plugin, rejection, resource_of[rejection.reason])


def _expired(case: Case, plugin: LoadAwareScheduling, rejection: Rejection) -> Objection:
    def detail(row: int) -> str:
        report = report_at(case.table, row)
        if report is None or report.time is None:
            return "its usage report has no time, so it counts as expired"
        lifetime = plugin.args.node_metric_expiration_seconds
        return f"its usage report is {_age(report.time, case.now)} old, and lasts {lifetime} s"

    return Objection("usage report expired", rejection.reason, rejection.nodes, detail)


def _busy(case: Case, plugin: LoadAwareScheduling, rejection: Rejection, name: str) -> Objection:
    columns = plugin.columns(case.pod, case.engine.cluster)
    index, own = columns.resources.index(name), plugin.estimate(case.pod)[name]

    def load_at(row: int) -> NodeLoad:
        load = columns.rows[row]
        assert load is not None
        return load

    def detail(row: int) -> str:
        load = load_at(row)
        whole, total = load.allocatable[index], load.judged.load[index] + own
        parts = [*_parts(case, load.judged, row, index, name), f"{amount(name, own)} for this pod"]
        return (
            f"{name} usage would be {percent(total, whole)}% of {amount(name, whole)}, "
            f"over the threshold of {load.thresholds[name]}%: {', '.join(parts)}"
        )

    def culprits(row: int) -> list[Pod]:
        load = load_at(row)
        excess = load.judged.load[index] + own - (load.ceilings[index] or 0)
        shares = ((pod, load.judged.share(pod)) for pod in case.pods_on(row))
        return [pod for pod, share in shares if share and share[index] >= excess]

    distance = (1 - np.clip(columns.room[index] / max(float(own), 1), 0, 1)) / 2
    return Objection(too_busy(name), rejection.reason, rejection.nodes, detail, culprits, distance)


def _parts(case: Case, reading: Reading, row: int, index: int, name: str) -> Iterator[str]:
    view, time = reading.view, reading.report.time
    when = f"{_age(time, case.now)} ago" if time else "at an unknown time"
    base, added = reading.base[index], reading.load[index] - reading.base[index]
    shares = (reading.share(pod) for pod in case.pods_on(row))
    adding = sum(bool(share and share[index]) for share in shares)
    if view.prod:
        yield f"{amount(name, added)} for {counted(adding, 'prod pod')}, reported {when}"
        if base:
            yield f"{amount(name, base)} for the system"
        return
    if not reading.has_data:
        yield f"no {view.statistic} over {view.seconds} s was reported {when}"
    else:
        aggregated = any(each.statistic == view.statistic for each in reading.report.aggregates)
        yield f"{amount(name, base)}{f' ({view.statistic})' * aggregated} measured {when}"
    if adding:
        yield f"{amount(name, added)} estimated for {counted(adding, 'pod')} not yet measured"


def _age(time: datetime, now: datetime) -> str:
    seconds = max(0, int((now - time).total_seconds()))
    return f"{seconds} s" if seconds <= _SECONDS_SHOWN_MAX else f"{seconds // 60:,} min"
