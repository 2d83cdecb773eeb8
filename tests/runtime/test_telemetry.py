import os
import subprocess
import uuid

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from berth.model.decision import PodRef
from berth.runtime import tracing
from berth_cli.local.network import free_port
from tests.rig.up import BERTH


def sampled_pods(record):
    """Of 400, by a service of its own."""
    traces, exporter = tracing.PodTraces(), InMemorySpanExporter()
    traces.start(Resource({}), exporter)
    for number in range(400):
        record(traces, str(uuid.UUID(int=number, version=4)))
    return {span.attributes["k8s.pod.uid"] for span in exporter.get_finished_spans()}


@pytest.mark.parametrize("sampler", ["traceidratio", "parentbased_traceidratio"])
def test_every_service_samples_the_same_pods(sampler, monkeypatch):
    monkeypatch.setattr(tracing, "BatchSpanProcessor", SimpleSpanProcessor)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    watched = sampled_pods(
        lambda traces, uid: traces.watched(PodRef(namespace="n", name="p", uid=uid), 1)
    )
    assert 70 < len(watched) < 130
    assert sampled_pods(lambda traces, uid: traces.bound(uid, "1-1", 1, None)) == watched
    assert sampled_pods(lambda traces, uid: traces.recorded(uid, "1-1", "bind", 1)) == watched


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("OTEL_TRACES_EXPORTER", "jaeger", "OTEL_TRACES_EXPORTER: 'jaeger' is not"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json'"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "an OTEL_* variable is wrong: max_queue_size"),
    ],
)
def test_a_bad_variable_stops_a_service_with_one_line(variable, value, words):
    nowhere = f"127.0.0.1:{free_port()}"
    given = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{nowhere}", variable: value}
    flags = ["--nats-url", f"nats://{nowhere}", "--database-url", f"postgresql://{nowhere}/berth"]
    command = [*BERTH, "run", "recorder", *flags]
    done = subprocess.run(command, env=os.environ | given, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, words in line) == (2, True), line
