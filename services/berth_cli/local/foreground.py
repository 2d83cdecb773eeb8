"""The terminal's side of `berth up`: progress, the welcome, live decisions, and Ctrl-C."""

import asyncio
import json
import logging
import os
import shlex
import signal
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from threading import Event, Thread

import click

from berth.client import Client, Decision
from berth.errors import UnavailableError
from berth_cli.local.supervisor import Supervisor
from berth_cli.local.system import System
from berth_cli.output.decisions import print_events
from berth_cli.output.text import printable

_DEMO = """\
The control plane is real (etcd, kube-apiserver, kube-controller-manager).
The kubelets are simulated: pods show as Running, but no container runs.
"""
_CLUSTER = """\
Berth places only the pods whose spec.schedulerName names one of its profiles (by default, berth).
"""
_OBSERVING = """\
Berth only observes: it judges other schedulers' placements and writes nothing to Kubernetes.
"""
_TRY_IN_DEMO = (
    ("kubectl -n shop scale deployment web --replicas=12", "watch Berth place the pods"),
    ("berth why -n ml deploy/giant-model", "see why a pod waits"),
    ("psql -c 'select node, count(*) from decisions group by 1'", "query the history"),
)
_TRY_IN_CLUSTER = (
    ("berth watch", "follow the decisions"),
    ("berth why NAMESPACE/POD", "see why a pod waits, or runs where it does"),
    _TRY_IN_DEMO[-1],
)
_TRY_OBSERVING = (*_TRY_IN_CLUSTER[:2], ("berth report", "see how often Berth agrees"))

_READ_BYTES_MAX = 2**20

_RETRY_S = 1


def welcome(system: System) -> str:
    data, demo = system.data, system.options.demo
    places = {
        "Web, API": system.api_url,
        "NATS": f"{system.nats.subscriber_url}  (subscribe to berth.decisions.>)",
        **({"kubeconfig": data.kubeconfig, "kubectl": data.bin / "kubectl"} if demo else {}),
        "Logs": data.logs,
    }
    notice, suggestions = (_DEMO, _TRY_IN_DEMO) if demo else (_CLUSTER, _TRY_IN_CLUSTER)
    if system.options.observe:
        notice, suggestions = _OBSERVING, _TRY_OBSERVING
    width = max(len(command) for command, _ in suggestions)
    return "\n".join(
        [
            "\nBerth is ready. Ctrl-C stops it.\n",
            *(f"  {name:<12}{place}" for name, place in places.items()),
            "",
            notice,
            "Three things to try, in another terminal:\n",
            f"  . {shlex.quote(str(data.env))}",
            *(f"  {command:<{width}}  # {purpose}" for command, purpose in suggestions),
            "",
        ]
    )


class ConfigReloads:
    """Reads scheduling-core's log for configuration changes that it accepts or refuses from now."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._offset = log.stat().st_size

    def lines(self) -> Iterator[str]:
        if self._log.stat().st_size < self._offset:  # It was rotated.
            self._offset = 0
        with self._log.open("rb") as log:
            log.seek(self._offset)
            whole = [line for line in log.readlines(_READ_BYTES_MAX) if line.endswith(b"\n")]
        self._offset += sum(map(len, whole))
        for line in whole:
            if b'"event": "configuration ' in line:
                yield from _describe_reload(line)


def _describe_reload(line: bytes) -> Iterator[str]:
    try:
        entry = json.loads(line)
    except ValueError:
        return
    if entry["event"] == "configuration loaded":
        yield "; ".join([f"Configuration {entry['hash']} accepted", *entry["notes"]])
    elif "fault" in entry:
        fault = entry["fault"].replace(":\n  ", ": ").replace("\n  ", "; ")
        yield f"Configuration refused, and the old one stays: {fault}"


def run(system: System, *, quiet: bool) -> None:
    """Run the system until SIGINT, SIGTERM or SIGHUP."""
    with suppress(asyncio.CancelledError):
        asyncio.run(_run(system, quiet))


async def _run(system: System, quiet: bool) -> None:
    _cancel_on_signals()
    began = datetime.now(UTC)
    stopping = Event()
    with Supervisor(_report, system.data.disks) as supervisor:
        try:
            await system.start(supervisor, _report)
            if system.options.config:
                reloads = ConfigReloads(system.data.logs / "scheduling-core.log")
                Thread(target=_show_reloads, args=(reloads, stopping), daemon=True).start()
            click.echo(welcome(system))
            if not quiet:
                # In a thread, so that a paused terminal does not pause the restarts.
                arguments = (system.api_url, began, stopping)
                Thread(target=_show_decisions, args=arguments, daemon=True).start()
            await asyncio.Future()
        except asyncio.CancelledError:
            _report(f"\nStopping. The history stays in {system.data.path}")
            raise
        finally:
            stopping.set()


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task is not None
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is ignored under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def _report(message: str) -> None:
    # If the terminal has closed, Berth must still keep running and shut down in order.
    with suppress(OSError):
        click.echo(message, err=True)


def _show_reloads(reloads: ConfigReloads, stopping: Event) -> None:
    while not stopping.wait(_RETRY_S):
        with suppress(OSError):
            for line in reloads.lines():
                _report(printable(line))


def _show_decisions(api_url: str, since: datetime, stopping: Event) -> None:
    # The supervisor already says when the api has died, and at Ctrl-C that is expected.
    logging.getLogger("berth.client").setLevel(logging.ERROR)
    token, token_file = map(os.environ.get, ("BERTH_AUTH_TOKEN", "BERTH_AUTH_TOKEN_FILE"))
    client = Client(api_url, token=token, token_file=token_file)
    # The client reconnects by itself, but only once it has connected.
    with suppress(OSError):
        while not stopping.is_set():
            events = takewhile(lambda _: not stopping.is_set(), client.subscribe(since=since))
            with suppress(UnavailableError):
                print_events(
                    (each for each in events if isinstance(each.data, Decision)),
                    "table",
                    by_gang=True,
                )
            stopping.wait(_RETRY_S)
