import asyncio
from datetime import timedelta

import psycopg
import pytest

from berth.errors import InputError, UnavailableError
from berth.events.types import Advanced, BindFinished
from berth.past.export_file import ExportFile
from berth.past.exporting import export
from berth.past.findings import Summary
from berth.past.progress import Progress
from berth.past.recompute import recompute
from berth.past.replay import replay
from berth.past.snapshot import snapshot
from berth.past.source import LOG_LOST, DecisionFilter, Place
from berth.past.state import state_before
from berth.store.database import Database
from berth.store.node_use import read_beginning, read_use
from berth_recorder.expiry import Expiry
from tests.builders import node, pod
from tests.past.rig import Story
from tests.recorder.rig import sql

DAY = timedelta(days=1)
MONTH = 30 * DAY
PARTITIONS = "SELECT relname FROM pg_class WHERE relname ~ '^attempts_[0-9]+$' ORDER BY 1"


def on_database(url, work):
    async def run():
        async with Database(url) as database:
            return await work(database)

    return asyncio.run(run())


def expire(url, now, retention=MONTH):
    on_database(url, lambda database: Expiry(database, url, retention).step(now))


def store_rest(story, url):
    story.store(url, first=sql(url, "SELECT sequence FROM progress")[0][0] + 1)


def findings(source):
    *found, summary = (x for x in replay(source, DecisionFilter()) if not isinstance(x, Progress))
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

    expire(database_url, ended + MONTH - DAY / 24)
    assert "deleted" in dumped(database_url)
    expire(database_url, story.time)

    assert sql(database_url, PARTITIONS) == [("attempts_2",)]
    assert "deleted" not in dumped(database_url)
    assert "retired" not in dumped(database_url)
    assert [list(snapshot(source, time)) for time in times] == before
    assert on_database(database_url, lambda database: read_use(database, ended)) == use_before
    assert on_database(database_url, read_beginning) == ended
    assert [each.pod.labels for each in source.pods(None, "veteran")] == [{"app": "veteran"}]
    (tmp_path / "file").write_bytes(b"".join(export(source, None, None)))
    for past in (source, ExportFile(tmp_path / "file")):
        assert findings(past) == ([], 2, 0)
        assert [recompute(*state_before(past, each.id)) for each in recent] == recent
    with pytest.raises(InputError, match=r"outside the history.*older has expired"):
        list(snapshot(source, ended - timedelta(seconds=1)))
    with pytest.raises(InputError, match="or it has expired"):
        state_before(source, story.reserved.id)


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
    expire(database_url, story.time + 1000 * DAY, retention=None)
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


def test_a_long_query_puts_the_drop_off_and_leaves_everything_as_it_was(database_url, source):
    """The drop is undone after all its writes, just as if the recorder were killed there."""
    story = old_story()
    story.store(database_url)
    with psycopg.connect(database_url) as reader:
        before = reader.execute("SELECT * FROM decisions").fetchall()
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
    reading = source.batches(0, Place(1, len(story.batches)))
    expire(database_url, story.time + MONTH)
    with pytest.raises(InputError, match="has just expired: ask again"):
        next(reading)
