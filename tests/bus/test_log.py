"""The log's promises, on a real NATS server."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack

import pytest

from berth.bus.appender import Appender, Deposed
from berth.bus.connection import connect
from berth.bus.framing import ABANDONED_AFTER, CHUNK_BYTES, Assembler, Cursor
from berth.bus.lease import Lease
from berth.bus.log import Log, LogLost
from berth.bus.outbox import Outbox
from berth.bus.reader import Reader, Trimmed
from berth.bus.streams import SUBJECTS
from berth.errors import InputError
from berth.events.batch import Batch
from berth.events.ledger import Ledger
from berth.events.types import Advanced, Announced, Changed, Position, Synced
from berth.model.node import Node
from berth.runtime.health import Health
from tests.builders import NOW
from tests.rig import Nats, async_wait_until
from tests.rig.ledger import read_ledger
from tests.rig.nats_cluster import DEBIAN_RELEASES, nats_program

LIMIT = 2**26


@pytest.fixture
async def open_log(nats_server):
    """Each call is another process, with its own connection."""
    async with AsyncExitStack() as stack:

        async def opened(max_bytes=LIMIT):
            bus = await stack.enter_async_context(connect(nats_server.url, Health("test")))
            return await Log.open(bus, max_bytes)

        yield opened


def node_event(name, size=0):
    return Changed(Node(name, labels={"padding": "x" * size}))


async def events_in(reader):
    return [event async for batch in reader.catch_up() for event in batch.events()]


def after_each_publish(log, action):
    """Lets a test act between two chunks, or lose an acknowledgement."""
    publish = log.bus.jetstream.publish

    async def wrapped(*args, **kwargs):
        ack = await publish(*args, **kwargs)
        await action()
        return ack

    log.bus.jetstream.publish = wrapped


@pytest.mark.server
@pytest.mark.parametrize("version", DEBIAN_RELEASES)
async def test_racing_creators_leave_one_log_that_takes_appends(tmp_path, monkeypatch, version):
    monkeypatch.setenv("PATH", str(nats_program(version).parent), prepend=os.pathsep)
    monkeypatch.setattr("berth.bus.streams._STAGGER_SECONDS", 0)
    async with AsyncExitStack() as stack:
        url = stack.enter_context(Nats(tmp_path)).url
        buses = [await stack.enter_async_context(connect(url, Health("test"))) for _ in range(8)]
        for _ in range(10):
            racing = (Log.open(bus, 2**20) for bus in buses)
            opened = await asyncio.gather(*racing, return_exceptions=True)
            assert {type(each) for each in opened} <= {Log, LogLost}
            streams = await buses[0].jetstream.streams_info()
            assert [s.config.subjects for s in streams].count([SUBJECTS]) == 1
            log = await Log.open(buses[0], 2**20)
            await (await Appender.open(log, "cluster")).append([Synced("Pod")])
            await log.delete()


async def test_the_outbox_keeps_order_across_batches(open_log):
    log = await open_log()
    outbox = Outbox(await Appender.open(log, "binds"))
    sent = [Announced(str(number)) for number in range(2500)]
    for event in sent:
        outbox.put(event)
    running = asyncio.create_task(outbox.run())
    await outbox.drained()
    running.cancel()
    assert await events_in(Reader(log, Cursor())) == sent


async def test_an_event_that_can_wait_leaves_with_the_next_urgent_one(open_log, monkeypatch):
    monkeypatch.setattr("berth.bus.outbox._INTERVAL_SECONDS", 3600)
    log = await open_log()
    outbox = Outbox(await Appender.open(log, "binds"))
    running = asyncio.create_task(outbox.run())
    outbox.put(Announced("after a quiet spell"), urgent=False)
    await outbox.drained()
    outbox.put(Announced("can wait"), urgent=False)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(outbox.drained(), 0.1)
    outbox.put(Announced("urgent"))
    await outbox.drained()
    running.cancel()
    sizes = [len(batch.events()) async for batch in Reader(log, Cursor()).catch_up()]
    assert sizes == [1, 2]


async def test_urgent_events_gather_only_when_they_come_thick_and_fast(open_log, monkeypatch):
    for name in ("_INTERVAL_SECONDS", "_URGENT_INTERVAL_SECONDS", "_PACE_SECONDS"):
        monkeypatch.setattr(f"berth.bus.outbox.{name}", 3600)
    monkeypatch.setattr("berth.bus.outbox._MODERATE_EVENTS_PER_SECOND", 10 / 3600)
    outbox = Outbox(await Appender.open(await open_log(), "binds"))
    running = asyncio.create_task(outbox.run())
    for count in (1, 1, 1, 20):
        for _ in range(count):
            outbox.put(Announced("at once"))
        await asyncio.wait_for(outbox.drained(), 60)
    outbox.put(Announced("gathers"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(outbox.drained(), 0.1)
    running.cancel()


async def test_a_paced_reader_gets_everything_from_one_consumer(open_log):
    log = await open_log()
    binds, reader = await Appender.open(log, "binds"), Reader(log, Cursor())
    sent, heard = [], []
    for count in (1, 150, 1, 3):
        for _ in range(count):
            sent.append(Announced(str(len(sent))))
            await binds.append(sent[-1:])
        while len(heard) < len(sent):
            heard += [e for batch in await reader.read_paced() for e in batch.events()]
    assert heard == sent
    assert (await log.bus.jetstream.stream_info(log.stream)).state.consumer_count == 1


async def test_a_request_that_expires_unannounced_is_made_again(open_log, monkeypatch):
    monkeypatch.setattr("berth.bus.pull._SILENCE_MAX_SECONDS", 3600)
    log = await open_log()
    binds, reader = await Appender.open(log, "binds"), Reader(log, Cursor())
    await binds.append([Announced("late")])
    publish, lost = log.bus.nats.publish, []

    async def lose_the_first_request(subject, *arguments, **options):
        if ".MSG.NEXT." in subject and not lost:
            lost.append(subject)
        else:
            await publish(subject, *arguments, **options)

    monkeypatch.setattr(log.bus.nats, "publish", lose_the_first_request)
    [batch] = await asyncio.wait_for(reader.read(), 60)
    assert lost and batch.events() == [Announced("late")]


async def test_trimming_one_subject_makes_no_reader_skip_the_others(open_log):
    """NATS 2.9 moves every consumer on to the first message that the purged subject has left."""
    log = await open_log()
    binds, cluster = await Appender.open(log, "binds"), await Appender.open(log, "cluster")
    reader = Reader(log, Cursor())
    await binds.append([Announced("read")])
    await reader.read_paced()
    for number in range(70):  # More than one request brings.
        await cluster.append([Synced(str(number))])
    await binds.append([Announced("last")])
    await log.bus.jetstream.purge_stream(log.stream, seq=2, subject="berth.log.binds")
    assert await events_in(reader) == [*(Synced(str(n)) for n in range(70)), Announced("last")]


async def test_a_deposed_writer_cannot_append(open_log):
    old = await Appender.open(await open_log(), "cluster")
    await old.append([Synced("old")])
    log = await open_log()
    await (await Appender.open(log, "cluster")).append([Synced("new")])
    with pytest.raises(Deposed):
        await old.confirm()
    with pytest.raises(Deposed):
        await old.append([Synced("stale")])
    assert await events_in(Reader(log, Cursor())) == [Synced("old"), Synced("new")]


async def test_an_append_whose_reply_is_lost_lands_once(open_log):
    log = await open_log()
    appender = await Appender.open(log, "cluster")

    async def lose():
        raise TimeoutError

    after_each_publish(log, lose)
    await appender.append([Synced("first")])
    await appender.append([Synced("second")])
    assert await events_in(Reader(log, Cursor())) == [Synced("first"), Synced("second")]


async def test_chunks_count_only_once_whole_and_a_stored_cursor_resumes_among_them(open_log):
    log, other = await open_log(), await open_log()
    binds, reader = await Appender.open(other, "binds"), Reader(other, Cursor())
    seen, cursors = [], []

    async def interleave():
        await binds.append([Announced(str(len(cursors)))])
        seen.append(await events_in(reader))
        cursors.append(reader.cursor)

    after_each_publish(log, interleave)
    large = node_event("large", 2 * CHUNK_BYTES)
    await (await Appender.open(log, "cluster")).append([large])
    assert seen == [[Announced("0")], [Announced("1")], [large, Announced("2")]]
    resumed = await Reader.resume(await open_log(), cursors[1])
    assert await events_in(resumed) == [large, Announced("2")]


async def test_a_batch_whose_writer_died_midway_is_never_read(open_log):
    log, successor = await open_log(), await open_log()

    async def die():
        raise SystemError

    after_each_publish(log, die)
    with pytest.raises(SystemError):
        await (await Appender.open(log, "cluster")).append([node_event("cut", 2 * CHUNK_BYTES)])
    whole = node_event("whole", CHUNK_BYTES)
    await (await Appender.open(successor, "cluster")).append([whole])
    assert await events_in(Reader(successor, Cursor())) == [whole]


async def test_a_restart_begins_at_the_checkpoint_and_trimming_spares_what_it_needs(open_log):
    log = await open_log()
    facts, core = await Appender.open(log, "cluster"), await Appender.open(log, "decisions")
    binds = await Appender.open(log, "binds")
    await binds.append([Announced("only")])
    await facts.append([node_event("before", 2 * CHUNK_BYTES)])
    await facts.append([node_event("last folded")])
    ledger, reader = await read_ledger(log)
    as_of, resume = Position(reader.cursor.sequence, 0), reader.cursor.resume
    await facts.append([node_event("while it was taken")])
    await core.append([Advanced(as_of)])
    await core.append_checkpoint(ledger.checkpoint(as_of), resume)
    await facts.append([node_event("after")])

    await log.trim(stored=Cursor(1, 2))
    assert len(await events_in(Reader(log, Cursor()))) == 7
    await events_in(reader)
    await log.trim(stored=reader.cursor)
    with pytest.raises(Trimmed):
        await events_in(Reader(log, Cursor()))

    checkpoint, rest = await Reader.from_checkpoint(await open_log())
    assert list(Ledger.restore(checkpoint).nodes) == ["before", "last folded"]
    assert await events_in(rest) == [node_event("while it was taken"), node_event("after")]
    await binds.append([Announced("its subject kept its last message")])
    await (await Appender.open(log, "decisions")).append([Advanced(as_of)])
    assert (await Reader.from_checkpoint(log))[0] == checkpoint


async def test_facts_pause_near_the_limit_and_leave_room_for_a_checkpoint(open_log):
    log = await open_log(max_bytes=2**20)
    facts, core = await Appender.open(log, "cluster"), await Appender.open(log, "decisions")

    async def flood():
        for _ in range(25):
            await facts.append([node_event("n", 50_000)])

    tasks = [asyncio.create_task(flood()), asyncio.create_task(log.keep_verifying())]
    await async_wait_until(lambda: "is full" in str(log.bus.health.waits))
    ledger, reader = await read_ledger(log)
    as_of = Position(reader.cursor.sequence, 0)
    await core.append_checkpoint(ledger.checkpoint(as_of), reader.cursor.resume)
    assert not tasks[0].done()
    await log.trim(stored=reader.cursor)
    await tasks[0]
    tasks[1].cancel()


async def test_a_reader_carries_on_across_a_restart_of_the_server(open_log, nats_server):
    log = await open_log()
    facts, reader = await Appender.open(log, "cluster"), Reader(await open_log(), Cursor())
    await facts.append([Synced("before")])
    await reader.read()
    reading = asyncio.create_task(reader.read())
    nats_server.stop()
    nats_server.start()
    await facts.append([Synced("after")])
    assert [batch.events() for batch in await reading] == [[Synced("after")]]


@pytest.mark.parametrize("written_again", [0, 3], ids=["shorter", "as long as before"])
async def test_a_rewound_log_is_retired(open_log, nats_server, tmp_path, written_again):
    log = await open_log()
    facts = await Appender.open(log, "cluster")
    await facts.append([Synced("kept")])
    nats_server.stop()
    shutil.copytree(nats_server.store_dir, tmp_path / "backup")
    nats_server.start()
    await facts.append([Synced("lost")])
    reader = Reader(log, Cursor())
    await events_in(reader)
    nats_server.stop()
    shutil.rmtree(nats_server.store_dir)
    shutil.copytree(tmp_path / "backup", nats_server.store_dir)
    nats_server.start()

    unaware = await open_log()
    rewriter = await Appender.open(unaware, "cluster")
    for _ in range(written_again):
        await rewriter.append([Synced("other")])
    with pytest.raises(LogLost, match="rewound"):
        await Reader.resume(await open_log(), reader.cursor)
    successor = await open_log()
    assert successor.id != log.id
    with pytest.raises(LogLost):
        await rewriter.append([Synced("too late")])
    [retired] = await Log.all_retired(successor.bus)
    assert (await events_in(Reader(retired, Cursor())))[0] == Synced("kept")


async def test_a_lost_log_is_not_confirmed(open_log, nats_server):
    log = await open_log()
    await log.confirm()
    nats_server.stop()
    shutil.rmtree(nats_server.store_dir)
    nats_server.start()
    await async_wait_until(lambda: log.bus.reconnects)
    with pytest.raises(LogLost, match="gone"):
        await log.confirm()


async def test_one_server_cannot_keep_replicas(nats_server):
    async with connect(nats_server.url, Health("test")) as bus:
        with pytest.raises(InputError, match="--nats-replicas"):
            await Log.open(bus, LIMIT, replicas=3)


async def test_a_lease_has_one_holder_and_passes_on(open_log, nats_server):
    held, wanted = [Lease((await open_log()).bus, "binder", replicas=1) for _ in range(2)]
    assert await held.take()
    assert not await wanted.take()
    await async_wait_until(wanted.take)
    with pytest.raises(Deposed):
        await held.keep()


@pytest.mark.parametrize(("subject", "given_up"), [("usage", True), ("cluster", False)])
def test_a_batch_that_an_optional_writer_abandoned_does_not_pin_the_log(subject, given_up):
    assembler = Assembler()
    assembler.add(Batch(1, subject, NOW, b"["), "1/2")
    assembler.add(Batch(2, "binds", NOW + ABANDONED_AFTER, b"[]"), None)
    assert assembler.oldest_unfinished == 1
    late = NOW + 2 * ABANDONED_AFTER
    assembler.add(Batch(3, "binds", late, b"[]"), None)
    assert (assembler.oldest_unfinished is None) is given_up
    assert (assembler.add(Batch(4, subject, late, b"]"), "2/2") is None) is given_up
