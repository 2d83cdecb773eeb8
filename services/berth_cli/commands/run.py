"""`berth run`."""

import importlib
from pathlib import Path
from typing import Any

import click

from berth.runtime.settings import Settings
from berth_cli.options import observe_option, option

_MODULES = {
    "node-watcher": "berth_node_watcher.service",
    "scheduling-core": "berth_scheduling_core.service",
    "binder": "berth_binder.service",
    "recorder": "berth_recorder.service",
    "api": "berth_api.service",
    "demo-cluster": "berth_cli.local.demo_cluster",
    "demo-nodes": "berth_demo_nodes.service",
}
_PATH = click.Path(path_type=Path)


@click.command(short_help="Run one service, as Compose starts it.")
@click.argument("service", type=click.Choice(list(_MODULES)), metavar="SERVICE")
@option("--nats-url", default=Settings.nats_url, metavar="URL", help="NATS, with credentials.")
@option("--database-url", default=Settings.database_url, metavar="URL", help="Postgres.")
@option(
    "--kubeconfig",
    type=_PATH,
    help="Without it: $KUBECONFIG, the pod's service account, then ~/.kube/config.",
)
@option(
    "--config", type=_PATH, help="A KubeSchedulerConfiguration, for scheduling-core and binder."
)
@option("--data-dir", type=_PATH, help="Where demo-cluster keeps its state.")
@observe_option
@option("--host", default=Settings.host, help="The address to listen on.")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    help="For /healthz, /readyz and /metrics.  [default: 8420 for api, 8421 upwards for the rest]",
)
@option(
    "--log-max-bytes",
    type=click.IntRange(2**20),
    default=Settings.log_max_bytes,
    help="The size limit that a new log is created with.",
)
@option(
    "--feed-max-age-seconds",
    type=click.IntRange(120),
    default=Settings.feed_max_age_seconds,
    help="How long the decision feed keeps a message.",
)
def run(service: str, port: int | None, **settings: Any) -> None:
    """Run one service until it is stopped.

    \b
    node-watcher     logs the cluster's objects
    scheduling-core  decides where pods go
    binder           writes the decisions to Kubernetes
    recorder         stores the log in Postgres and publishes the feed
    api              serves the history over HTTP
    demo-cluster     the demo's control plane
    demo-nodes       the demo's simulated kubelets and workload

    A service waits for a server that is down, and its /readyz says which.
    """
    from berth.runtime.process import run_service

    if port is None:
        port = Settings.port + sorted(_MODULES, key=lambda name: name != "api").index(service)
    serve = importlib.import_module(_MODULES[service]).serve
    run_service(service, serve, Settings(port=port, **settings), own_probes=service == "api")
