import shutil

import pytest

from berth.bus.framing import CHUNK_BYTES, Cursor
from berth.bus.log import Log, LogLost
from berth.events.types import Changed, Removed, Synced
from berth.model.node import Node
from tests.recorder.rig import checkpoint, decided, finished, pod, sql, writing
from tests.rig import async_wait_until, wait_until
from tests.rig.services import Service

BINDS = "SELECT pod, bind FROM decisions ORDER BY time"
OPEN_PODS = "SELECT name, node FROM pod_versions WHERE valid_to IS NULL ORDER BY name"
GAPS = "SELECT reason FROM gaps"


async def messages_held(writer):
    return (await writer.log.bus.jetstream.stream_info(writer.log.stream)).state.messages


async def test_it_stores_the_log_and_trims_it(recorder, nats_server, database_url):
    a, b, c, d = decided("a"), decided("b"), decided("c"), decided("d", None)
    large = Node("n1", labels={"padding": "x" * CHUNK_BYTES})
    async with writing(nats_server) as writer:
        await writer.append("cluster", Changed(large), Changed(Node("n2")))
        await writer.append("cluster", Removed("Node", "n2"))
        await writer.append("decisions", a, b, c, d)
        await writer.append("binds", finished(a), finished(b, "failed"))
        await writer.checkpoint(checkpoint(5, []))
        await writer.stored_in(database_url)

        async def trimmed():
            return await messages_held(writer) == 3  # Each subject keeps its last.

        await async_wait_until(trimmed)
    assert sql(database_url, BINDS) == [
        ("a", "bound"),
        ("b", "failed"),
        ("c", "pending"),
        ("d", None),
    ]
    nodes = "SELECT name, valid_to IS NULL FROM node_versions ORDER BY name"
    assert sql(database_url, nodes) == [("n1", True), ("n2", False)]
    batches = "SELECT sequence, checkpoint FROM batches ORDER BY sequence"
    assert sql(database_url, batches) == [(n, n == 6) for n in range(2, 7)]
    inputs = """SELECT DISTINCT event -> 'as_of', config_hash, engine_version
        FROM decisions JOIN events ON event #>> '{decision,id}' = id::text"""
    assert sql(database_url, inputs) == [([1, 0], "c0ffee", "1")]
    assert sql(database_url, GAPS) == []


async def test_a_standby_takes_over_in_a_burst(recorder, nats_server, database_url, tmp_path):
    names = [f"p{number}" for number in range(600)]
    with Service("recorder", tmp_path, nats_url=nats_server.url, database_url=database_url):
        async with writing(nats_server) as writer:
            for number, name in enumerate(names):
                await writer.append("decisions", decided(name))
                if number == 100:
                    await writer.stored_in(database_url)
                if number == 300:
                    recorder.kill()
            await writer.stored_in(database_url)
    assert sql(database_url, "SELECT pod FROM attempts ORDER BY ordinal") == [(n,) for n in names]


async def test_it_waits_for_postgres(recorder, nats_server, database_url, postgres_server):
    postgres_server.stop()
    wait_until(lambda: "Postgres at" in "".join(recorder.waits()))
    async with writing(nats_server) as writer:
        await writer.append("decisions", decided("a"))
        postgres_server.start()
        await writer.stored_in(database_url)
    recorder.wait_ready()
    assert sql(database_url, BINDS) == [("a", "pending")]


async def test_a_lost_log_leaves_a_marked_gap(recorder, nats_server, database_url):
    names = ["landed", "waiting", "elsewhere", "deleted"]
    async with writing(nats_server) as writer:
        await writer.append("cluster", Changed(Node("n1")), *(Changed(pod(n)) for n in names))
        await writer.append("decisions", *map(decided, names))
        await writer.stored_in(database_url)
    nats_server.stop()
    shutil.rmtree(nats_server.store_dir)
    nats_server.start()
    async with writing(nats_server) as writer:
        seen = [pod("landed", node="n1"), pod("waiting"), pod("elsewhere", node="n2")]
        await writer.append("cluster", *map(Changed, seen))
        # The old decision must not be credited with this later placement on the same node.
        await writer.append("cluster", Synced("Pod"), Changed(pod("waiting", node="n1")))
        await writer.stored_in(database_url)
    assert sql(database_url, BINDS) == list(
        zip(names, ["bound", "failed", "failed", "pending"], strict=True)
    )
    assert sql(database_url, OPEN_PODS) == [
        ("elsewhere", "n2"),
        ("landed", "n1"),
        ("waiting", "n1"),
    ]
    assert sql(database_url, "SELECT valid_to = ended FROM node_versions, gaps") == [(True,)]
    assert sql(database_url, GAPS) == [("the log was lost or rewound",)]
    assert sql(database_url, "SELECT DISTINCT log FROM batches ORDER BY log") == [(1,), (2,)]


async def test_a_retired_log_is_stored_then_deleted(recorder, nats_server, database_url):
    async with writing(nats_server) as writer:
        await writer.append("decisions", decided("stored"))
        await writer.stored_in(database_url)
        recorder.kill()
        await writer.append("decisions", decided("unstored"))
        with pytest.raises(LogLost):
            await writer.log.resume_at(Cursor(99))
    async with writing(nats_server) as writer:
        await writer.append("decisions", decided("new"))
        recorder.start()
        await writer.stored_in(database_url)
        assert await Log.all_retired(writer.log.bus) == []
    stored = sql(database_url, "SELECT pod, log FROM attempts ORDER BY ordinal")
    assert stored == [("stored", 1), ("unstored", 1), ("new", 2)]


@pytest.mark.parametrize("history_moved_on", [False, True])
async def test_a_restored_store_begins_a_new_log(
    history_moved_on, recorder, nats_server, database_url, tmp_path
):
    async def append_then_stop(name):
        async with writing(nats_server) as writer:
            await writer.append("decisions", decided(name))
            await writer.stored_in(database_url)
        nats_server.stop()
        return writer.log.id

    first_log = await append_then_stop("a")
    shutil.copytree(nats_server.store_dir, tmp_path / "backup")
    if history_moved_on:
        shutil.rmtree(nats_server.store_dir)
    nats_server.start()
    await append_then_stop("b")
    shutil.rmtree(nats_server.store_dir)
    shutil.copytree(tmp_path / "backup", nats_server.store_dir)
    nats_server.start()

    async def replaced():
        async with writing(nats_server) as writer:
            return writer.log.id != first_log

    await async_wait_until(replaced)
    await append_then_stop("c")
    assert sql(database_url, "SELECT pod FROM attempts ORDER BY ordinal") == [
        ("a",),
        ("b",),
        ("c",),
    ]
    assert len(sql(database_url, GAPS)) == 1 + history_moved_on


@pytest.mark.parametrize("database", ["empty", "behind"])
async def test_beside_a_trimmed_log_it_begins_at_the_checkpoint(
    database, recorder, nats_server, database_url
):
    landed, slow = decided("landed"), decided("slow")
    async with writing(nats_server) as writer:
        if database == "empty":
            recorder.kill()
        await writer.append("cluster", *(Changed(pod(n)) for n in ("landed", "slow", "deleted")))
        await writer.append("decisions", landed, slow)
        if database == "behind":
            await writer.stored_in(database_url)
            recorder.kill()
        await writer.append("cluster", Removed("Pod", "uid-deleted"))
        await writer.append("cluster", Changed(pod("landed", node="n1")))
        await writer.append("cluster", Changed(pod("late")))
        await writer.checkpoint(checkpoint(4, [pod("landed", node="n1"), pod("slow")], [slow]))
        await writer.append("decisions", decided("late"))
        await writer.log.trim(Cursor(7, 8))
        assert await messages_held(writer) == 4
        recorder.start()
        await writer.stored_in(database_url)
    earlier = [("landed", "bound"), ("slow", "pending")] if database == "behind" else []
    assert sql(database_url, BINDS) == [*earlier, ("late", "pending")]
    assert sql(database_url, OPEN_PODS) == [("landed", "n1"), ("late", None), ("slow", None)]
    assert sql(database_url, GAPS) == [("the log was trimmed before it was stored",)]
    assert sql(database_url, "SELECT sequence FROM batches WHERE checkpoint") == [(6,)]
