"""`berth run metrics-collector`."""

from typing import Any

import click

from berth_cli.options import option
from berth_cli.run.common import (
    PATH,
    Decorator,
    kubeconfig_option,
    listen_options,
    log_options,
    start,
)
from berth_metrics_collector.settings import SOURCES, UsageSettings

_SECONDS = click.IntRange(1, 86_400)


def _query_option(flag: str, default: str, meaning: str) -> Decorator[Any]:
    return option(flag, default=default, show_default=False, metavar="QUERY", help=meaning)


@click.command("metrics-collector")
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
def metrics_collector(**given: Any) -> None:
    """Log what each node is measured to use."""
    from berth_metrics_collector.service import serve

    start(serve, given)
