"""One run: churn under rounds of faults, then calm, then the checker."""

import asyncio
import random
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from tests.faults import plan, workload
from tests.faults.catalogue import KINDS, PATIENCE_SECONDS, FaultContext
from tests.faults.checker import gangs as gang_promises
from tests.faults.checker import promises
from tests.faults.checker.cluster import Cluster
from tests.faults.checker.streams import Streams
from tests.faults.environment import Environment
from tests.faults.gangs import Gangs
from tests.faults.nodes import nodes, slices
from tests.faults.reports import Reports
from tests.faults.tenant_runner import TenantRunner
from tests.faults.tenants import TENANTS
from tests.rig import Nats, async_wait_until
from tests.rig.up import BERTH

# Between rounds, so that each finds Berth at work.
_BINDS_BETWEEN_ROUNDS = 10
_MANY_PODS = 5000
# Facts must leave room for two checkpoints, which hold all of a tenant's pods.
_TENANTS_LOG_BYTES = 16 * 2**20


class Outcome(NamedTuple):
    breaches: list[str]
    figures: dict[str, int]
    tenants: dict[str, promises.TenantFigures]


async def run(
    folder,
    seed,
    fault_count,
    pod_count,
    *,
    kinds=KINDS,
    without=None,
    reporters=False,
    timed=True,
    say=print,
):
    """If not `timed`, promise 6 asks only that plain pods are served while the tenant is there."""
    cluster, streams = Cluster(nodes(), slices()), Streams()
    # Small, so that checkpoints, trimming and a full log all come often.
    log_bytes = 2**20 * (2 if pod_count < _MANY_PODS else 4)
    if TENANTS.keys() & kinds:
        log_bytes = _TENANTS_LOG_BYTES
    async with Environment(folder, log_bytes, without, reporters).running() as env:
        rng = (random.Random(f"{seed} {use}") for use in ("pods", "deletions"))
        context = FaultContext(env, cluster, workload.Workload(env, cluster, *rng), None)
        tenants = TenantRunner(env, cluster, timed)
        reports = Reports(env, cluster, random.Random(f"{seed} reports"))
        gangs = Gangs(env, cluster, random.Random(f"{seed} gangs"))
        rounds = plan.rounds(seed, fault_count, list(kinds))
        async with _beside(
            cluster.follow(env.kubernetes.etcd.url),
            streams.follow_log(env.nats.url),
            env.restart_crashed(),
        ):
            await context.workload.prepare()
            await gangs.prepare()
            await env.until_ready(PATIENCE_SECONDS)
            if reporters:
                await reports.prepare()
            say("Every service is ready")
            async with _beside(*[reports.keep_changing()] if reporters else ()):
                stuck = await _run_rounds(context, gangs, tenants, rounds, pod_count, say)
                say("The faults are over; checking")
                outcome = await _judge(context, streams, tenants.visits, timed)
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


async def _unready(env):
    try:
        await env.until_ready(PATIENCE_SECONDS)
    except AssertionError as error:
        return [str(error)]
    return []


async def _run_rounds(context, gangs, tenants, rounds, pod_count, say):
    """Returns what it gave up waiting for, if anything."""
    done, total = 0, sum(map(len, rounds))
    churn = asyncio.gather(context.workload.churn(), gangs.churn())
    try:
        await context.more_binds(workload.PODS_TO_FILL)
        for faults in rounds:
            await context.more_binds(_BINDS_BETWEEN_ROUNDS)
            say(
                f"{done}/{total} faults  "
                f"{context.workload.created:,} pods  {len(context.cluster.landings):,} bound  "
                f"now: {', '.join(fault.kind for fault in faults)}"
            )
            await _round(context, tenants, faults, say)
            done += len(faults)
            while context.workload.created < pod_count * done / total:
                await context.more_binds(1)
    except AssertionError as error:
        return [f"3: {error}"]
    finally:
        context.workload.stopping = gangs.stopping = True
        await churn
    return []


async def _round(context, tenants, faults, say):
    others = [fault for fault in faults if fault.kind not in TENANTS]
    inflict_others = partial(_inflict_together, context, others)
    if tenant := next((fault for fault in faults if fault.kind in TENANTS), None):
        rng = random.Random(tenant.seed)
        if not await tenants.run(tenant.kind, rng, inflict_others if others else None):
            say(f"Plain pods were not served beside {tenant.kind}, which has left")
    else:
        await inflict_others()


async def _inflict_together(context, faults):
    inflicted = [_inflict(context, fault) for fault in faults]
    for failure in await asyncio.gather(*inflicted, return_exceptions=True):
        if failure:
            raise failure


async def _inflict(context, fault):
    await asyncio.sleep(fault.starts_after_seconds)
    await KINDS[fault.kind].inflict(context._replace(rng=random.Random(fault.seed)))


async def _judge(context, streams, visits, timed):
    env, cluster = context.env, context.cluster
    stranded = await _settled(lambda: promises.every_pod_that_fits_is_bound(cluster))
    if not stranded and (fillers := await context.workload.fill_up()):
        await async_wait_until(lambda: fillers <= cluster.created_at.keys(), PATIENCE_SECONDS)
        stranded = await _settled(lambda: promises.every_pod_that_fits_is_bound(cluster))
    refused = await asyncio.to_thread(promises.refused_uids, env.postgres.url)
    short = await _settled(lambda: gang_promises.no_gang_is_left_short(cluster, refused))
    landings = list(cluster.landings)  # Before the decisions are read, so that none is missed.
    for lost_store in env.lost_stores:
        with Nats(lost_store) as server:
            await streams.read_all(server.url)
    history, unkept = await _kept(env, streams)
    crashes, env.crashes = env.crashes, []
    unready = await _unready(env)
    api_url = f"http://127.0.0.1:{env.replicas_of('api')[0].port}"
    limit_seconds = promises.PLAIN_POD_SECONDS if timed else PATIENCE_SECONDS
    breaches = [
        *promises.no_node_is_overfilled(cluster),
        *promises.no_device_is_given_twice(cluster),
        *promises.every_bind_was_logged(landings, streams, history),
        *stranded,
        *crashes,
        *unready,
        *unkept,
        *await asyncio.to_thread(list, promises.the_history_replays(BERTH, api_url, history)),
        *promises.no_tenant_holds_up_another(visits, cluster, limit_seconds),
        # On a busy machine a lease can lapse with no tenant's help.
        *(promises.no_tenant_deposes_the_core(visits, streams) if timed else ()),
        *gang_promises.no_gang_is_decided_in_part(cluster, streams),
        *short,
    ]
    figures = {
        "pods": context.workload.created,
        "binds": len(cluster.landings),
        "binds with a device": cluster.devices.landings,
        "binds of gang members": len(cluster.member_landings),
        "gangs placed": len(streams.gang_placements),
        "decisions stored": len(history.decisions),
        "decisions read from the log": len(streams.logged),
        "lost in gaps": len(streams.logged.keys() - {stored.id for stored in history.decisions}),
        "gaps": len(history.gaps),
        "stores destroyed": len(env.lost_stores),
        "tenants": len(visits),
        "takeovers beside them": sum(visit.takeovers(streams) for visit in visits),
    }
    return Outcome(breaches, figures, promises.figures_by_tenant(visits, cluster, streams))


async def _settled(breaches):
    with suppress(AssertionError):
        await async_wait_until(lambda: not any(breaches()), PATIENCE_SECONDS)
        return []
    return list(breaches())


async def _kept(env, streams):
    """The history, and the breaches of promise 4 that remain when patience ends."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        history = await asyncio.to_thread(promises.read_history, env.postgres.url)
        await streams.read_all(env.nats.url)
        breaches = list(promises.every_decision_is_kept(streams, history, len(env.lost_stores)))
        if not breaches or time.monotonic() > deadline:
            return history, breaches
        await asyncio.sleep(0.5)
