"""Run one service, as Compose and Helm start it."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import fields
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import click

from berth.runtime.settings import Settings
from berth_cli.options import observe_option, option, tsc_labels_option
from berth_cli.options.scan import scan_interval_option, scan_options, take_scan_settings
from berth_cli.service_options import (
    PATH,
    Decorator,
    config_option,
    database_option,
    feed_option,
    kubeconfig_option,
    listen_options,
    log_options,
)
from berth_metrics_collector.settings import SOURCES, UsageSettings

_SECONDS = click.IntRange(1, 86_400)

_FACT_WRITERS = ("topology-updater", "metrics-collector")

_RETENTION_MIN = timedelta(seconds=1)
_RETENTION_MAX = timedelta(days=36_500)


@click.group(subcommand_metavar="SERVICE [FLAGS]")
def run() -> None:
    """Run one service until it is stopped.

    A service waits for a server that is down, and its /readyz says which.
    """
    # Before the service is imported, since the OpenTelemetry SDK reads some variables on import.
    from berth.runtime.otel_variables import drop_invalid

    drop_invalid()


@run.command("node-watcher")
@log_options
@kubeconfig_option
@listen_options(8421)
def node_watcher(**flags: Any) -> None:
    """Log the cluster's objects."""
    from berth_node_watcher.service import serve

    _start(serve, flags)


@run.command("topology-updater")
@option(
    "--role",
    type=click.Choice(["cluster", "node"]),
    default="cluster",
    help="cluster: log zones and VMs, and keep TSC labels. node: scan this node's kubelet.",
)
@log_options
@kubeconfig_option
@observe_option
@tsc_labels_option
@option(
    "--tsc-period-seconds",
    type=click.FloatRange(1, 3600),
    default=30,
    help="The longest time between two passes over the TSC labels.",
)
@scan_options
@scan_interval_option
@listen_options(8427)
def topology_updater(role: str, **flags: Any) -> None:
    """Log NUMA zones and VMs and keep the TSC labels, or scan one node's zones."""
    scanning = take_scan_settings(flags)
    if role == "node":
        from berth_topology_updater.node.service import serve as serve_node

        kept = {name: flags[name] for name in ("kubeconfig", "observe", "host", "port")}
        _start(serve_node, kept | {"scanning": scanning}, name="topology-scanner")
    else:
        from berth_topology_updater.service import serve

        _start(serve, flags)


def _query_option(flag: str, default: str, meaning: str) -> Decorator[Any]:
    return option(flag, default=default, show_default=False, metavar="QUERY", help=meaning)


@run.command("metrics-collector")
@log_options
@kubeconfig_option
@option(
    "--usage-source",
    type=click.Choice(SOURCES),
    default=UsageSettings.usage_source,
    help="auto takes the source whose URL is given, else Koordinator, else metrics.k8s.io.",
)
@option(
    "--usage-interval-seconds",
    type=_SECONDS,
    default=UsageSettings.usage_interval_seconds,
    help="From one report on a node to the next. Koordinator keeps its own pace.",
)
@option(
    "--usage-sample-seconds",
    type=_SECONDS,
    default=UsageSettings.usage_sample_seconds,
    help="About how often the source is asked.",
)
@option(
    "--usage-average-seconds",
    type=_SECONDS,
    default=UsageSettings.usage_average_seconds,
    help="A report gives the mean over this long.",
)
@option(
    "--kubelet-url",
    metavar="URL",
    help="Such as https://{ip}:10250, or with {node}. Without it: through the API server.",
)
@option("--kubelet-token-file", type=PATH, help="Without it: the pod's service account token.")
@option("--kubelet-ca-file", type=PATH, help="Without it: the pod's cluster CA.")
@option("--kubelet-insecure-tls", is_flag=True, help="Accept any certificate from a kubelet.")
@option("--prometheus-url", metavar="URL", help="Prometheus, with any user and password.")
@option("--prometheus-token-file", type=PATH, help="Holds a bearer token for Prometheus.")
@_query_option("--prometheus-node-cpu", UsageSettings.prometheus_node_cpu, "Cores, by node.")
@_query_option("--prometheus-node-memory", UsageSettings.prometheus_node_memory, "Bytes, by node.")
@_query_option("--prometheus-pod-cpu", UsageSettings.prometheus_pod_cpu, "Cores, by pod.")
@_query_option("--prometheus-pod-memory", UsageSettings.prometheus_pod_memory, "Bytes, by pod.")
@listen_options(8428)
def metrics_collector(**flags: Any) -> None:
    """Log what each node is measured to use."""
    from berth_metrics_collector.service import serve

    _start(serve, flags)


def _fact_writers(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in _FACT_WRITERS:
            raise click.BadParameter(f"{name!r} is not {' or '.join(_FACT_WRITERS)}")
    return list(dict.fromkeys(names))


@run.command("scheduling-core")
@log_options
@kubeconfig_option
@config_option
@observe_option
@option(
    "--wait-for",
    default="",
    metavar="SERVICE,...",
    callback=_fact_writers,
    help="Hold the first decision, for at most 20 s, until these are ready: "
    + ", ".join(_FACT_WRITERS),
)
@listen_options(8422)
def scheduling_core(**flags: Any) -> None:
    """Decide where pods go."""
    from berth_scheduling_core.service import serve

    _start(serve, flags)


@run.command("binder")
@log_options
@kubeconfig_option
@config_option
@observe_option
@option("--volcano-status", is_flag=True, help="Write the status of Volcano's PodGroups.")
@listen_options(8423)
def binder(**flags: Any) -> None:
    """Write the decisions to Kubernetes."""
    from berth_binder.service import serve

    _start(serve, flags)


def _retention(_context: click.Context, _flag: click.Parameter, text: str) -> timedelta | None:
    from berth.client.times import parse_duration

    if text == "forever":
        return None
    duration = parse_duration(text)
    if duration and text.removesuffix("m").replace(".", "").isdigit():
        # Someone who meant months would lose the whole history.
        raise click.BadParameter(
            f"{text!r} could be taken for months: write months as days, such as 180d, "
            f"and minutes as 0h{text}"
        )
    if duration is None or not _RETENTION_MIN <= duration <= _RETENTION_MAX:
        raise click.BadParameter(
            f"{text!r} is neither 'forever' nor a duration from 1s to 36500d, such as 12h or 30d"
        )
    return duration


@run.command("recorder")
@log_options
@database_option
@option(
    "--retention",
    default="30d",
    metavar="DURATION",
    callback=_retention,
    help="How long history is kept, such as 12h or 90d, or 'forever'.",
)
@feed_option
@listen_options(8424)
def recorder(**flags: Any) -> None:
    """Store the log in Postgres, and publish the feed."""
    from berth_recorder.service import serve

    _start(serve, flags)


@run.command("api")
@log_options
@database_option
@feed_option
@observe_option
@listen_options(8420)
@option(
    "--auth-token-file",
    type=PATH,
    help="The bearer tokens to accept, one a line. Or set BERTH_AUTH_TOKEN.",
)
@option("--token-review", is_flag=True, help="Accept the tokens that Kubernetes knows and allows.")
@option("--token-audience", metavar="NAME", help="Review only tokens made for this audience.")
@kubeconfig_option
@option("--allow-anonymous", is_flag=True, help="Listen beyond loopback with no authentication.")
@option(
    "--allowed-hosts",
    default="",
    metavar="NAME,...",
    help="Names that the Host header may give, besides localhost; * for any.",
)
@option("--tls-cert-file", type=PATH, help="Serve https with this PEM certificate chain.")
@option("--tls-key-file", type=PATH, help="The certificate's key.")
@option("--data-dir", type=PATH, help="That of `berth up`. /readyz says when its disk is full.")
def api(**flags: Any) -> None:
    """Serve the history over HTTP.

    Beyond loopback it needs a token, --token-review or --allow-anonymous.
    """
    from berth.runtime.health import Health
    from berth.runtime.retry import together
    from berth_api.options import ApiOptions
    from berth_api.service import serve
    from berth_cli.local.data_dir import DataDir, report_full_disk

    # The token is not a flag, since any user can read a command line. It is removed from the
    # environment so that worker processes do not inherit it.
    flags["auth_token"] = os.environ.pop("BERTH_AUTH_TOKEN", None)
    options = ApiOptions(**{field.name: flags.pop(field.name) for field in fields(ApiOptions)})
    disks = DataDir(flags["data_dir"]).disks if flags["data_dir"] else ()

    async def serve_and_watch(settings: Settings, health: Health) -> None:
        await together(serve(settings, health, options), report_full_disk(disks, health))

    _start(serve_and_watch, flags, own_probes=True)


def _node_name(_: click.Context, __: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]{1,253}", name):
        raise click.BadParameter(f"{name!r} is not a node's name; `kubectl get nodes` lists them")
    return name


@run.command("strategy-agent")
@option("--node-name", required=True, callback=_node_name, help="This node's name in Kubernetes.")
@kubeconfig_option
@option(
    "--data-dir",
    type=PATH,
    help="For keys and strategies.  [default: berth/strategy-agent in the user's data folder]",
)
@option(
    "--proc",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/proc",
    help="The host's /proc.",
)
@option(
    "--priority-type",
    type=click.Choice(["int", "bool"]),
    default="int",
    help="How `priority` is sent: int for Gthulhu 0.6.0 and later, bool for earlier ones.",
)
@option(
    "--cache-ttl-seconds",
    type=click.IntRange(0, 86400),
    default=300,
    help="The longest that an answer is reused, even if nothing changes.",
)
@option("--host", default=Settings.host, help="The address to listen on.")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    help="For Gthulhu, /healthz, /readyz and /metrics.",
)
def strategy_agent(**flags: Any) -> None:
    """Tell a node's Gthulhu which processes to favour."""
    from berth_strategy_agent.service import serve

    _start(serve, flags, own_probes=True)


@run.command("demo-cluster")
@option("--data-dir", type=PATH, help="Where it keeps its state.")
@kubeconfig_option
@listen_options(8425)
def demo_cluster(**flags: Any) -> None:
    """The demo's control plane."""
    from berth_cli.local.control_plane import serve

    _start(serve, flags)


@run.command("demo-nodes")
@kubeconfig_option
@listen_options(8426)
def demo_nodes(**flags: Any) -> None:
    """The demo's simulated kubelets and workload."""
    from berth_demo_nodes.service import serve

    _start(serve, flags)


def _start(
    serve: Callable[..., Awaitable[None]],
    flags: dict[str, Any],
    *,
    own_probes: bool = False,
    name: str | None = None,
) -> None:
    """Run `serve(settings, health, **rest)`, where `rest` holds the flags not in `Settings`."""
    from berth.runtime.service import run_service

    shared = {field.name for field in fields(Settings)}
    settings = Settings(**{name: value for name, value in flags.items() if name in shared})
    rest = {name: value for name, value in flags.items() if name not in shared}
    name = name or click.get_current_context().command.name
    assert name is not None
    run_service(name, partial(serve, **rest), settings, own_probes=own_probes)
