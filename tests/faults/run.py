"""One run: churn under rounds of faults, then calm, then the checker."""

import asyncio
import random
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from tests.faults import plan, workload
from tests.faults.catalogue import KINDS, PATIENCE_SECONDS, Scene
from tests.faults.checker import promises
from tests.faults.checker.cluster import Cluster
from tests.faults.checker.streams import Streams
from tests.faults.stage import Stage
from tests.rig import Nats, async_wait_until
from tests.rig.up import BERTH

# Between rounds, so that each finds Berth at work.
_BINDS_BETWEEN_ROUNDS = 10
_MANY_PODS = 5000


class Outcome(NamedTuple):
    breaches: list[str]
    figures: dict[str, int]


async def run(
    folder, seed, fault_count, pod_count, *, kinds=KINDS, without=None, reporters=False, say=print
):
    cluster, streams = Cluster(workload.nodes()), Streams()
    # Small, so that checkpoints, trimming and a full log all come often.
    log_bytes = 2**20 * (2 if pod_count < _MANY_PODS else 4)
    async with Stage(folder, log_bytes, without, reporters).running() as stage:
        dice = (random.Random(f"{seed} {use}") for use in ("pods", "deletions"))
        scene = Scene(stage, cluster, workload.Workload(stage, cluster, *dice), None)
        rounds = plan.rounds(seed, fault_count, list(kinds))
        async with _beside(
            cluster.follow(stage.kubernetes.etcd.url),
            streams.follow_log(stage.nats.url),
            stage.restart_crashed(),
        ):
            await scene.workload.prepare()
            unready = await _unready(stage)
            assert not unready, unready
            say("Every service is ready")
            stuck = await _storm(scene, rounds, pod_count, say)
            say("The faults are over; checking")
            outcome = await _judge(scene, streams)
            say("Checked")
    return outcome._replace(breaches=stuck + outcome.breaches)


@asynccontextmanager
async def _beside(*loops):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(loop) for loop in loops]
        yield
        while not all(task.done() for task in tasks):  # nats-py can swallow a cancellation.
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


async def _unready(stage):
    """Empty as soon as every replica has been ready."""
    try:
        for replica in stage.replicas:
            ready = partial(_is_ready, replica, stage)
            await async_wait_until(ready, PATIENCE_SECONDS, f"{replica.label} to be ready")
    except AssertionError as error:
        return [str(error)]
    return []


async def _is_ready(replica, stage):
    assert not stage.crashes, stage.crashes[0]
    waits = await asyncio.to_thread(replica.readiness)
    # An api also speaks for services that this stage does not run, so any answer will do.
    return waits is not None if replica.name == "api" else waits == []


async def _storm(scene, rounds, pod_count, say):
    """Returns what it gave up waiting for, if anything."""
    done, total = 0, sum(map(len, rounds))
    churn = asyncio.create_task(scene.workload.churn())
    try:
        await scene.more_binds(workload.PODS_TO_FILL)
        for faults in rounds:
            await scene.more_binds(_BINDS_BETWEEN_ROUNDS)
            say(
                f"{done}/{total} faults  "
                f"{scene.workload.created:,} pods  {len(scene.cluster.landings):,} bound  "
                f"now: {', '.join(fault.kind for fault in faults)}"
            )
            inflicted = [_inflict(scene, fault) for fault in faults]
            for failure in await asyncio.gather(*inflicted, return_exceptions=True):
                if failure:
                    raise failure
            done += len(faults)
            while scene.workload.created < pod_count * done / total:
                await scene.more_binds(1)
    except AssertionError as error:
        return [f"3: {error}"]
    finally:
        scene.workload.stopping = True
        await churn
    return []


async def _inflict(scene, fault):
    await asyncio.sleep(fault.starts_after_seconds)
    await KINDS[fault.kind].inflict(scene._replace(dice=random.Random(fault.seed)))


async def _judge(scene, streams):
    stage, cluster = scene.stage, scene.cluster
    stranded = await _settled(lambda: promises.every_pod_that_fits_is_bound(cluster))
    if not stranded and (fillers := await scene.workload.fill_up()):
        await async_wait_until(lambda: fillers <= cluster.names_seen, PATIENCE_SECONDS)
        stranded = await _settled(lambda: promises.every_pod_that_fits_is_bound(cluster))
    landings = list(cluster.landings)  # Before the decisions are read, so that none is missed.
    for grave in stage.graves:
        with Nats(grave) as exhumed:
            await streams.read_all(exhumed.url)
    history, unkept = await _kept(stage, streams)
    crashes, stage.crashes = stage.crashes, []
    unready = await _unready(stage)
    api_url = f"http://127.0.0.1:{stage.replicas_of('api')[0].port}"
    breaches = [
        *promises.no_node_is_overfilled(cluster),
        *promises.every_bind_was_logged(landings, streams, history),
        *stranded,
        *crashes,
        *unready,
        *unkept,
        *await asyncio.to_thread(list, promises.the_history_replays(BERTH, api_url, history)),
    ]
    figures = {
        "pods": scene.workload.created,
        "binds": len(cluster.landings),
        "decisions stored": len(history.decisions),
        "decisions read from the log": len(streams.logged),
        "lost in gaps": len(streams.logged.keys() - {stored.id for stored in history.decisions}),
        "gaps": len(history.gaps),
        "stores destroyed": len(stage.graves),
    }
    return Outcome(breaches, figures)


async def _settled(breaches):
    with suppress(AssertionError):
        await async_wait_until(lambda: not any(breaches()), PATIENCE_SECONDS)
        return []
    return list(breaches())


async def _kept(stage, streams):
    """The history, and the breaches of promise 4 that remain when patience ends."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        history = await asyncio.to_thread(promises.read_history, stage.postgres.url)
        await streams.read_all(stage.nats.url)
        breaches = list(promises.every_decision_is_kept(streams, history, len(stage.graves)))
        if not breaches or time.monotonic() > deadline:
            return history, breaches
        await asyncio.sleep(0.5)
