"""Exporters, as the standard OTEL_* variables choose them. Each is slow to import."""

import os
from typing import Literal

from opentelemetry.sdk.metrics.export import MetricExporter
from opentelemetry.sdk.trace.export import SpanExporter

from berth.errors import InputError


def span_exporter() -> SpanExporter:
    if _uses_grpc("TRACES"):
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as by_grpc

        return by_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as by_http

    return by_http.OTLPSpanExporter()


def metric_exporter() -> MetricExporter:
    if _uses_grpc("METRICS"):
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as by_grpc

        return by_grpc.OTLPMetricExporter()
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as by_http

    return by_http.OTLPMetricExporter()


def _uses_grpc(signal: Literal["TRACES", "METRICS"]) -> bool:
    for variable in (f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(variable):
            if protocol not in ("grpc", "http/protobuf"):
                raise InputError(f"{variable}: {protocol!r} is not grpc or http/protobuf")
            return protocol == "grpc"
    return False
