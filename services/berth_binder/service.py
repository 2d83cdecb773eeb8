"""Takes over from the last binder, then binds."""

import asyncio
from functools import partial
from typing import NoReturn

from berth.bus.appender import Appender
from berth.bus.leadership import lead
from berth.bus.log import Log
from berth.bus.outbox import Outbox
from berth.bus.reader import read_ledger
from berth.errors import InputError
from berth.events.types import BinderStarted
from berth.extenders.tls import TlsSource
from berth.extenders.transport import Transport
from berth.kube.client import KubeClient
from berth.runtime.health import Health
from berth.runtime.retry import together, until_available
from berth.runtime.settings import Settings
from berth_binder.binder import Binder
from berth_binder.extender_bindings import ExtenderBindings

_CHECK_INTERVAL_SECONDS = 2


async def serve(settings: Settings, health: Health) -> None:
    if settings.observe:
        raise InputError("--observe (BERTH_OBSERVE) forbids writes, so no binder may run with it")
    async with (
        KubeClient(settings.kubeconfig) as client,
        Transport(TlsSource(settings.config)) as transport,
    ):
        await lead(settings, health, partial(_term, client, transport, health))


async def _term(client: KubeClient, transport: Transport, health: Health, log: Log) -> NoReturn:
    await until_available(client.check, health, "kubernetes")
    appender = await Appender.open(log, "binds")
    await appender.append([BinderStarted()])
    # Read only now, so that every decision from before the takeover is among the open ones.
    ledger, reader = await read_ledger(log)
    outbox = Outbox(appender)
    health.started()
    bindings = ExtenderBindings(client, health, transport, ledger)
    binder = Binder(client, health, bindings, ledger, outbox)
    await together(outbox.run(), binder.run(reader), _notice_recovery(client, health))


async def _notice_recovery(client: KubeClient, health: Health) -> NoReturn:
    """A failed write may be given up, and then no later one need come to clear its complaint."""
    while True:
        await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
        if health.waits:
            await until_available(client.check, health, "kubernetes")
