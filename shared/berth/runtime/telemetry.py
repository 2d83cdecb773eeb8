"""Logs to standard error, metrics in Prometheus' format, and OTLP where it is asked for."""

import logging
import os
import sys
from collections.abc import Callable, Iterable

import structlog
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from prometheus_client import generate_latest

from berth.errors import InputError
from berth.runtime import otlp
from berth.runtime.tracing import traces

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

meter = metrics.get_meter("berth")


def start_telemetry(service: str) -> None:
    readable = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer() if readable else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    structlog.contextvars.bind_contextvars(service=service)
    try:
        _start_providers(service)
    except ValueError as error:
        raise InputError(f"an OTEL_* variable is wrong: {error}") from error


def _start_providers(service: str) -> None:
    name = os.environ.get("OTEL_SERVICE_NAME") or f"berth-{service}"
    resource = Resource.create({"service.name": name})
    readers: list[MetricReader] = [PrometheusMetricReader()]
    if _exports("METRICS", by_default=False):
        readers.append(PeriodicExportingMetricReader(otlp.metric_exporter()))
    metrics.set_meter_provider(MeterProvider(readers, resource))
    addresses = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if _exports("TRACES", by_default=any(map(os.environ.get, addresses))):
        traces.start(resource, otlp.span_exporter())


def _exports(signal: str, *, by_default: bool) -> bool:
    variable = f"OTEL_{signal}_EXPORTER"
    chosen = {name.strip() for name in os.environ.get(variable, "").split(",")} - {""}
    if unknown := chosen - {"otlp", "none", "prometheus"}:
        raise InputError(f"{variable}: {min(unknown)!r} is not otlp or none")
    return "otlp" in chosen if chosen else by_default


def gauge(name: str, description: str, read: Callable[[], float | None]) -> None:
    """Labelled with the service. Read when scraped, and left out while `read` gives None."""
    labels = {"service": structlog.contextvars.get_contextvars().get("service", "")}

    def observe(_: CallbackOptions) -> Iterable[Observation]:
        return [] if (value := read()) is None else [Observation(value, labels)]

    meter.create_observable_gauge(name, [observe], description=description)


def render_metrics() -> bytes:
    return generate_latest()
