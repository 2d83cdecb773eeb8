"""Runs the binder: waits for the lease, takes over from the previous binder, then binds."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NoReturn

from berth.bus.appender import Appender, Deposed
from berth.bus.leadership import Election, lead
from berth.bus.log import Log
from berth.bus.outbox import Outbox
from berth.bus.reader import fold
from berth.errors import InputError
from berth.events.batch import Batch
from berth.events.types import BinderStarted, encode_events
from berth.extenders.transport import TlsSource, Transport
from berth.kube.client import KubeClient
from berth.kube.rbac import BIND, require
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth.runtime.telemetry import meter
from berth_binder.binder import Binder
from berth_binder.extender_bindings import ExtenderBindings
from berth_binder.sender import ApiServer
from berth_binder.write_health import FailingWrites, OutageDetector, SlowWrites

_STARTED = encode_events([BinderStarted()])


async def serve(settings: Settings, health: Health, *, volcano_status: bool = False) -> None:
    if settings.observe:
        raise InputError("--observe (BERTH_OBSERVE) forbids writes, so no binder may run with it")
    failures = FailingWrites()
    meter.create_observable_gauge(
        "berth_writes_failing_seconds",
        [failures.observe],
        description="How long a namespace's writes have kept failing, by kind of write.",
    )
    async with (
        KubeClient(settings.kubeconfig) as client,
        Transport(TlsSource(settings.config)) as transport,
    ):
        await lead(
            settings, health, partial(_term, client, transport, health, failures, volcano_status)
        )


async def _term(
    client: KubeClient,
    transport: Transport,
    health: Health,
    failures: FailingWrites,
    volcano_status: bool,
    log: Log,
    election: Election,
) -> NoReturn:
    # Before the election, so that a replica cut off from Kubernetes does not take the lease.
    await until_available(partial(require, client, BIND), health, "kubernetes")
    ledger, reader = await election.keep_ledger()
    appender = await Appender.open(log, "binds")
    await appender.append([BinderStarted()])
    # Read up to our own start, so that every decision the previous binder saw counts as inherited.
    await fold(ledger, _until_replaced(reader.catch_up(), log.appended_through))
    outbox = Outbox(appender)
    health.started()
    api = ApiServer(
        client, OutageDetector(client, health), failures, SlowWrites(), appender.confirm
    )
    binder = Binder(
        api, ExtenderBindings(api, ledger, transport), ledger, outbox, volcano_status=volcano_status
    )
    batches = _until_replaced(reader.follow(), log.appended_through)
    await together(outbox.run(), binder.run(batches), api.outage.run())


async def _until_replaced(batches: AsyncIterator[Batch], started: int) -> AsyncIterator[Batch]:
    """Stops where a successor starts: it may withdraw later decisions, so we must not act."""
    async for batch in batches:
        is_later = batch.subject == "binds" and batch.sequence > started
        if is_later and batch.body == _STARTED:
            raise Deposed("another binder has taken over")
        yield batch
