"""One function a promise; `gangs.py` has the seventh. Each yields a sentence for every breach."""

import json
import math
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import psycopg

from tests.faults.checker.gangs import every_gang_that_fits_is_bound

PLAIN_POD_SECONDS = 10
# Leases lapse, processes start and list the cluster, and the core of a new log waits 10 s.
RECOVERY_SECONDS = 30


class Stored(NamedTuple):
    id: str
    uid: str
    node: str | None


class History(NamedTuple):
    decisions: list[Stored]
    gaps: list[tuple[datetime | None, datetime]]


@dataclass
class Visit:
    """What another namespace's plain pods met with while a hostile tenant was there."""

    kind: str
    plain_pods: list[str]
    first_after_faults: str | None = None
    """The plain pod that was created just as other faults ended."""
    alone: list[tuple[datetime, datetime]] = field(default_factory=list)
    """The stretches with no other fault."""
    unrecorded: list[str] = field(default_factory=list)
    """The bound pods whose decisions the history still lacked when the tenant had to leave."""

    def waits(self, cluster):
        """Seconds from creation to bind, by pod."""
        return {
            name: (cluster.bound_at[name] - cluster.created_at[name]).total_seconds()
            if name in cluster.bound_at
            else math.inf
            for name in self.plain_pods
        }

    def takeovers(self, streams):
        return sum(began < at < ended for at in streams.cores_began for began, ended in self.alone)


class TenantFigures(NamedTuple):
    visits: int
    plain_pods: int
    slowest_seconds: float
    after_faults_seconds: float | None
    """The slowest of the pods that were created just as other faults ended."""
    takeovers: int


def figures_by_tenant(visits, cluster, streams):
    figures = {}
    for kind in sorted({visit.kind for visit in visits}):
        own = [visit for visit in visits if visit.kind == kind]
        waits = {name: wait for visit in own for name, wait in visit.waits(cluster).items()}
        count = len(waits)
        after = [waits.pop(visit.first_after_faults) for visit in own if visit.first_after_faults]
        figures[kind] = TenantFigures(
            visits=len(own),
            plain_pods=count,
            slowest_seconds=max(waits.values(), default=0),
            after_faults_seconds=max(after, default=None),
            takeovers=sum(visit.takeovers(streams) for visit in own),
        )
    return figures


def read_history(database_url):
    with psycopg.connect(database_url) as connection:
        decisions = connection.execute("SELECT id::text, pod_uid, node FROM decisions").fetchall()
        gaps = connection.execute("SELECT began, ended FROM gaps").fetchall()
    return History([Stored(*row) for row in decisions], gaps)


def refused_uids(database_url):
    query = """SELECT pod_uid FROM attempts a JOIN binds b ON b.decision = a.id
        WHERE starts_with(b.message, 'Binding rejected')"""
    with psycopg.connect(database_url) as connection:
        return {uid for [uid] in connection.execute(query)}


def placed_in_history(database_url, namespace, names):
    query = "SELECT pod FROM decisions WHERE namespace = %s AND pod = ANY(%s) AND node IS NOT NULL"
    with psycopg.connect(database_url) as connection:
        return {name for [name] in connection.execute(query, [namespace, names])}


def no_node_is_overfilled(cluster):
    for landing in cluster.overfills:
        yield f"1: {landing.pod} overfilled {landing.node} (decision {landing.decision})"


def no_device_is_given_twice(cluster):
    for breach in cluster.devices.breaches:
        yield f"1: {breach}"


def every_bind_was_logged(landings, streams, history):
    decided = {stored.id: stored for stored in history.decisions} | streams.logged
    for landing in landings:
        decision = decided.get(landing.decision)
        if decision is None:
            yield f"2: {landing.pod} was bound by {landing.decision}, which was never logged"
        elif (decision.uid, decision.node) != (landing.uid, landing.node):
            yield f"2: {landing.pod} was bound by {landing.decision}, a decision for another pod"


def every_pod_that_fits_is_bound(cluster):
    for name in cluster.waiting_though_they_fit():
        yield f"3: {name} fits, but is not bound"
    yield from every_gang_that_fits_is_bound(cluster)


def every_decision_is_kept(streams, history, stores_destroyed):
    copies = Counter(stored.id for stored in history.decisions)
    if len(history.gaps) > stores_destroyed:
        yield f"4: {len(history.gaps)} gaps, but only {stores_destroyed} stores were destroyed"
    for decision, count in copies.items():
        if count > 1:
            yield f"4: {decision} is in Postgres {count} times"
        if decision not in streams.on_feed:
            yield f"4: {decision} is not on the feed"
    for decision, logged in streams.logged.items():
        if decision not in copies and not _in_a_gap(logged.stored_at, history.gaps):
            yield f"4: {decision} of {logged.stored_at} is neither in Postgres nor in a gap"


def _in_a_gap(time, gaps):
    return any((began is None or began <= time) and time <= ended for began, ended in gaps)


def the_history_replays(berth_command, api_url, history):
    command = [*berth_command, "replay", "--server", api_url, "--since", "1w", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    if result.returncode not in (0, 1) or not result.stdout:
        yield f"5: berth replay exited with {result.returncode}: {result.stderr[-500:]}"
        return
    *findings, summary = map(json.loads, result.stdout.splitlines())
    if summary["different"]:
        example = next(finding for finding in findings if "mismatches" in finding)
        yield f"5: {summary['different']} decisions replay differently: {str(example)[:400]}"
    if summary["replayed"] < len(history.decisions):
        yield f"5: only {summary['replayed']} of {len(history.decisions)} decisions were replayed"


def no_tenant_holds_up_another(visits, cluster, limit_seconds=PLAIN_POD_SECONDS):
    for visit in visits:
        late = {
            name: seconds
            for name, seconds in visit.waits(cluster).items()
            if seconds > limit_seconds + RECOVERY_SECONDS * (name == visit.first_after_faults)
        }
        beside = f"6: beside {visit.kind},"
        if late:
            worst = max(late, key=late.get)
            fate = "was never bound" if late[worst] == math.inf else f"waited {late[worst]:.1f} s"
            yield f"{beside} {worst} {fate} ({len(late)} of {len(visit.plain_pods)} were late)"
        if visit.unrecorded:
            first, count = visit.unrecorded[0], len(visit.unrecorded)
            yield f"{beside} the decision for {first} did not reach the history ({count} did not)"


def no_tenant_deposes_the_core(visits, streams):
    for visit in visits:
        if count := visit.takeovers(streams):
            yield f"6: beside {visit.kind}, and no other fault, the core had {count} takeover(s)"
