import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import uuid4

import psycopg
import pytest

from berth.client.types import JobProgress
from berth.errors import InputError, UnavailableError
from berth.events.types import Advanced, BindFinished, Changed, Position
from berth.history.export_file import ExportFile, export
from berth.history.findings import Summary
from berth.history.recompute import recompute
from berth.history.records import LOG_LOST, BatchId, DecisionFilter
from berth.history.replay import replay
from berth.history.state import start_for
from berth.questions.snapshot import snapshot
from berth.questions.source import engine_of
from berth.questions.why import why
from berth.store.database import Database
from berth.store.feed_events import last_expired_ordinal, read_events
from berth.store.node_use import read_beginning, read_use
from berth.store.pending import read_pending
from berth.store.retention import rotate_partitions
from berth_recorder.expiry import Expiry, compact_through
from tests.builders import node, pod, read
from tests.history.rig import Story
from tests.recorder.rig import examples, sql, store

DAY = timedelta(days=1)
MONTH = 30 * DAY
PARTITIONS = "SELECT relname FROM pg_class WHERE relname ~ '^attempts_[0-9]+$' ORDER BY 1"


def on_database(url, work):
    async def run():
        async with Database(url) as database:
            return await work(database)

    return asyncio.run(run())


def step(url, now, retention=MONTH):
    """`now` is the recorder's clock."""
    fold_here = partial(asyncio.to_thread, compact_through, url)
    on_database(url, lambda database: Expiry(database, retention, fold_here).step(now))


def wait(url, duration):
    """As if Postgres's clock had gone on that long, and the feed had kept up."""
    sql(url, "UPDATE progress SET era_began = era_began - %s", duration)
    sql(url, "UPDATE eras SET closed = closed - %s", duration)
    sql(url, "UPDATE feed_progress SET published = (SELECT ordinal FROM progress)")


def close_era(url):
    on_database(url, lambda database: rotate_partitions(database, timedelta()))


def expire(url, now, retention=MONTH):
    """By Postgres's clock all is old, so `now` decides."""
    close_era(url)
    wait(url, MONTH)
    step(url, now, retention)


def store_rest(story, url):
    story.store(url, first=sql(url, "SELECT sequence FROM progress")[0][0] + 1)


def findings(source):
    *found, summary = (
        x for x in replay(source, DecisionFilter()) if not isinstance(x, JobProgress)
    )
    assert isinstance(summary, Summary)
    return found, summary.replayed, summary.not_replayed


def dumped(url):
    """Every row of the tables and views that hold names."""
    tables = ("events", "decisions", "binds", "pod_versions", "node_versions", "shapes")
    return str([sql(url, f"SELECT * FROM {table}") for table in tables])


def old_story():
    """Sixty days ago. Of three placed pods one was deleted, one runs and one is only reserved."""
    story = Story(node("small", "4"), node("retired", "100m"), hours_ago=60 * 24)
    for name in ("deleted", "veteran"):
        made = story.place(pod(name, "1", labels={"app": name}))
        story.append("binds", BindFinished(made.id, name, story.time, "bound"))
        story.change(pod(name, "1", labels={"app": name}, nodeName="small"))
    story.remove("Pod", "deleted")
    story.remove("Node", "retired")
    story.reserved = story.place(pod("reserved", "2"))
    return story


@pytest.mark.parametrize("checkpointed", [False, True])
def test_what_remains_replays_explains_and_exports(database_url, source, tmp_path, checkpointed):
    story = old_story()
    if checkpointed:
        story.checkpoint()
    story.change(node("unfolded", "8"), pod("late", "2"))
    story.store(database_url)
    ended = story.time
    expire(database_url, ended + 4 * DAY)
    story.time += 40 * DAY
    # The core has not yet seen the last old batch, which must therefore outlive its era.
    story.append("decisions", Advanced(story.as_of))
    story.catch_up()
    recent = [story.decide("late"), story.place(pod("next", "7"))]
    assert [each.node for each in recent] == ["unfolded", None]
    store_rest(story, database_url)
    times = (ended, story.time)
    before = [list(snapshot(source, time)) for time in times]
    use_before = on_database(database_url, lambda database: read_use(database, ended))

    step(database_url, ended + MONTH - DAY / 24)
    assert "deleted" in dumped(database_url)
    step(database_url, story.time)

    assert sql(database_url, PARTITIONS) == [("attempts_2",)]
    assert "deleted" not in dumped(database_url)
    assert "retired" not in dumped(database_url)
    assert [list(snapshot(source, time)) for time in times] == before
    assert on_database(database_url, lambda database: read_use(database, ended)) == use_before
    assert on_database(database_url, read_beginning) == ended
    [(first_left,)] = sql(database_url, "SELECT min(ordinal) FROM attempts")
    assert on_database(database_url, last_expired_ordinal) == first_left - 1
    assert [each.pod.labels for each in source.pods(None, "veteran")] == [{"app": "veteran"}]
    (tmp_path / "file").write_bytes(b"".join(export(source, None, None)))
    for history in (source, ExportFile(tmp_path / "file")):
        assert findings(history) == ([], 2, 0)
        for each in recent:
            engine = engine_of(history.state_before(each.id).ledger)
            assert recompute(engine, [history.find_decision(each.id)]) == [each]
    with pytest.raises(InputError, match=r"outside the history.*older has expired"):
        list(snapshot(source, ended - timedelta(seconds=1)))
    with pytest.raises(InputError, match="or it has expired"):
        source.state_before(story.reserved.id)


def test_an_era_can_end_with_the_core_part_way_through_a_batch(database_url, source):
    """So it is whenever the core has just judged another scheduler's placement."""
    story = old_story()
    story.change(pod("foreign", "1m"))
    story.catch_up()
    story.change(node("before"), pod("foreign", "1m", nodeName="small"), node("after"))
    part_way = Position(len(story.batches), 0)
    story.engine.apply(Changed(read(node("before"))))
    judged = story.engine.observe(read(pod("foreign", "1m")), "small", str(uuid4()), story.time)
    story.append("decisions", story.engine.event(judged, part_way))
    story.store(database_url)
    before = list(snapshot(source, None))
    expire(database_url, story.time + MONTH)
    assert sql(database_url, PARTITIONS) == [("attempts_2",)]
    assert list(snapshot(source, None)) == before
    assert findings(source)[::2] == ([], 0)


def test_a_pod_that_waits_for_longer_than_the_retention_keeps_its_reason(database_url, source):
    def waiting():
        groups = on_database(database_url, lambda database: read_pending(database, None)).groups
        return [(group.state, group.causes, group.pods[0].decision) for group in groups]

    story = Story(node("small", "4"), hours_ago=60 * 24)
    refused = story.place(pod("stuck", "9"))
    story.store(database_url)
    for _ in range(2):
        story.append("decisions", Advanced(story.as_of))
        store_rest(story, database_url)
        expire(database_url, story.time + MONTH)
        assert sql(database_url, "SELECT count(*) FROM decisions") == [(0,)]
        assert waiting() == [("unschedulable", ["Insufficient cpu"], refused.id)]
    assert sql(database_url, examples("history.md", "sql")[3]) == [
        ("default", "stuck", refused.time, refused.message)
    ]
    assert "it requests 9 cpu, and the only node" in why(source, "stuck", None, None).answer
    story.change(node("large", "16"))
    story.catch_up()
    placed = story.decide("stuck")
    store_rest(story, database_url)
    assert waiting() == [("binding", [], placed.id)]
    story.remove("Pod", "stuck")
    store_rest(story, database_url)
    expire(database_url, story.time + MONTH)
    assert sql(database_url, "SELECT * FROM standing") == []


def test_nothing_is_dropped_before_it_is_on_the_feed(database_url):
    story = old_story()
    story.store(database_url)
    close_era(database_url)
    wait(database_url, MONTH)
    sql(database_url, "UPDATE feed_progress SET published = published - 1")
    with pytest.raises(UnavailableError, match="not on the feed yet"):
        step(database_url, story.time + MONTH)
    assert sql(database_url, "SELECT count(*) FROM decisions") == [(3,)]


# Each era's age in days, by Postgres's clock and by the others; and how many eras then go.
CLOCKS = {
    "they agree": ([(31, 31), (30, 30), (29, 29)], 2),
    "NATS is behind, or the recorder ahead": ([(2, 400), (1, 400)], 0),
    "Postgres has jumped ahead": ([(400, 2), (400, 1)], 0),
    "all were behind for a while": ([(2, 2), (400, 400)], 0),
    "all were ahead for a while": ([(-400, -400), (31, 31), (1, 1)], 2),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_one_wrong_clock_neither_drops_history_nor_keeps_it(database_url, name):
    (ages, dropped), now = CLOCKS[name], datetime.now(UTC)
    for number, (by_postgres, by_others) in enumerate(ages, 1):
        store(database_url, time=now - by_others * DAY)
        close_era(database_url)
        closed = now - by_postgres * DAY
        sql(database_url, "UPDATE eras SET closed = %s WHERE number = %s", closed, number)
    step(database_url, now)
    assert sql(database_url, "SELECT min(number) FROM eras") == [(dropped + 1,)]


def test_a_quiet_cluster_expires_again_and_again(database_url, source):
    story = old_story()
    story.store(database_url)
    for name in ("veteran", "reserved"):
        expire(database_url, story.time + MONTH)
        assert sql(database_url, "SELECT count(*) FROM decisions") == [(0,)]
        assert name in [each["metadata"]["name"] for each in snapshot(source, None)]
        story.time += DAY
        story.remove("Pod", name)
        story.catch_up()
        story.append("decisions", Advanced(story.as_of))
        store_rest(story, database_url)
    expire(database_url, story.time + MONTH)
    assert [each["metadata"]["name"] for each in snapshot(source, None)] == ["small"]
    assert sql(database_url, "SELECT type FROM events") == [("checkpoint.v1",)]
    assert sql(database_url, "SELECT count(*) FROM shapes") == [(0,)]
    assert sql(database_url, PARTITIONS) == [("attempts_4",)]


def test_kept_forever_nothing_expires(database_url, source):
    story = old_story()
    story.store(database_url)
    for _ in range(2):
        wait(database_url, 1000 * DAY)
        step(database_url, story.time + 2000 * DAY, retention=None)
    assert len(sql(database_url, PARTITIONS)) == 2
    assert findings(source) == ([], 3, 0)


def test_a_lost_log_and_its_gap_expire(database_url, source):
    lost, story = Story(node("lost"), hours_ago=61 * 24), old_story()
    lost.store(database_url)
    story.store(database_url, log=2, after_gap=LOG_LOST)
    expire(database_url, story.time + MONTH)
    assert source.gaps() == []
    assert sql(database_url, "SELECT DISTINCT log FROM batches") == [(2,)]
    names = [each["metadata"]["name"] for each in snapshot(source, None)]
    assert names == ["small", "reserved", "veteran"]


@pytest.mark.parametrize(
    "holding", ["SELECT FROM decisions", "LOCK binds_1 IN SHARE UPDATE EXCLUSIVE MODE"]
)
def test_a_long_query_or_vacuum_puts_the_drop_off(database_url, source, holding):
    story = old_story()
    story.store(database_url)
    before = sql(database_url, "SELECT * FROM decisions")
    with psycopg.connect(database_url) as other:
        other.execute(holding)
        with pytest.raises(UnavailableError, match="timeout"):
            expire(database_url, story.time + MONTH)
        assert len(sql(database_url, PARTITIONS)) == 2  # The era ended all the same.
        assert sql(database_url, "SELECT * FROM decisions") == before
        assert findings(source) == ([], 3, 0)
    expire(database_url, story.time + MONTH)
    assert findings(source) == ([], 0, 0)


def test_a_reader_whose_start_expires_under_it_is_told(database_url, source):
    story = old_story()
    story.store(database_url)
    reading = source.batches(0, BatchId(1, len(story.batches)))
    expire(database_url, story.time + MONTH)
    with pytest.raises(InputError, match="has just expired: ask again"):
        next(reading)


def test_a_reader_whose_facts_remain_but_not_its_decisions_is_told(database_url, source):
    story = old_story()
    story.change(pod("last", "1"))
    story.catch_up()
    story.checkpoint()
    story.decide("last")
    story.store(database_url)
    end = BatchId(1, len(story.batches))
    start = start_for(source, end)
    assert story.batches[-1] in start.batches(source, end)
    expire(database_url, story.time + MONTH)
    with pytest.raises(InputError, match="has just expired: ask again"):
        list(start.batches(source, end))
    assert list(start_for(source, end).batches(source, end)) == []


def test_a_stream_of_events_that_falls_behind_the_expiry_is_told(database_url):
    def events_after(ordinal):
        return on_database(database_url, lambda it: read_events(it, DecisionFilter(), ordinal, 99))

    story = old_story()
    story.store(database_url)
    expire(database_url, story.time + MONTH)
    edge = on_database(database_url, last_expired_ordinal)
    story.place(pod("later", "100m"))
    store_rest(story, database_url)
    assert [event.subject for _, event in events_after(edge).events] == ["default/later"]
    with pytest.raises(UnavailableError, match="have just expired"):
        events_after(edge - 1)
