"""One function a promise. Each yields a sentence for every breach."""

import json
import subprocess
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import psycopg


class Stored(NamedTuple):
    id: str
    uid: str
    node: str | None


class History(NamedTuple):
    decisions: list[Stored]
    gaps: list[tuple[datetime | None, datetime]]


def read_history(database_url):
    with psycopg.connect(database_url) as connection:
        decisions = connection.execute("SELECT id::text, pod_uid, node FROM decisions").fetchall()
        gaps = connection.execute("SELECT began, ended FROM gaps").fetchall()
    return History([Stored(*row) for row in decisions], gaps)


def no_node_is_overfilled(cluster):
    for landing in cluster.overfills:
        yield f"1: {landing.pod} overfilled {landing.node} (decision {landing.decision})"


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
