"""The chart on a real API server, each service under its own account and NATS user, over TLS."""

import asyncio
import json
import re
import shutil
import ssl
import subprocess
import urllib.request
import zlib
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import nats
import psutil
import psycopg
import pytest

from berth.client import Client
from berth.errors import BerthError
from berth.past.export_format import DIGEST_BYTES, OFFSET_BYTES
from berth_cli.local import programs
from berth_cli.local.network import free_port
from berth_demo_nodes.definitions import STAND_INS
from berth_demo_nodes.usage import node_metric
from berth_topology_updater.node.definition import definition
from tests.audit import overfilled_nodes
from tests.builders import NODES, PODS, node, pod
from tests.deploy.chart import ROOT, install
from tests.deploy.local_pods import APPS, CORE, BundledNats, LocalPod, secret, service_of
from tests.deploy.otlp_receiver import OtlpReceiver, attributes_of
from tests.e2e.cluster_views import events, wait_bound, wait_refused
from tests.rig import ApiServer, wait_until
from tests.rig.certificates import self_signed
from tests.rig.kube import ApiError
from tests.rig.promtool import promtool
from tests.rig.up import BERTH

PLANTED = "planted-7f3a9c"
NO_JETSTREAM_IN_THIS_ACCOUNT = 10039
METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
VALUES = {
    "bind": True,
    "nats": {"tlsSecret": "nats-tls"},
    "topologyScanner": {"enabled": True},
    "strategyAgent": {"enabled": True},
}


@pytest.fixture(scope="module")
def system(tmp_path_factory, postgres_server):
    folder = tmp_path_factory.mktemp("chart")
    with ExitStack() as running:
        running.callback(shutil.rmtree, folder / "kubernetes" / "etcd")
        api_server = running.enter_context(ApiServer(folder / "kubernetes"))
        kube = api_server.client
        receiver = running.enter_context(OtlpReceiver())
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": 200}
        install(api_server, **VALUES, env=tracing)
        add_a_measured_node(kube)
        cert, key = self_signed(folder)
        files = {
            "ca.crt": cert.read_text(),
            "tls.crt": cert.read_text(),
            "tls.key": key.read_text(),
        }
        kube.create(f"{CORE}/secrets", {"metadata": {"name": "nats-tls"}, "stringData": files})
        passwords = secret(kube, "berth")
        bus = running.enter_context(BundledNats(api_server, folder))
        database_url = database_for(postgres_server, passwords["postgres"])
        addresses = {
            "berth-nats.berth.svc:4222": f"127.0.0.1:{bus.port}",
            "postgresql://berth@berth-postgres.berth.svc:5432/berth": database_url,
        }
        names = [item["metadata"]["name"] for item in kube.list(f"{APPS}/deployments")]
        pods = [LocalPod(api_server, f"deployments/{name}", folder, addresses) for name in names]
        services = {each.name: running.enter_context(each) for each in map(service_of, pods)}
        for service in services.values():
            wait_until(lambda each=service: each.waits() == [], 120, service.name)
        yield SimpleNamespace(**locals())


def add_a_measured_node(kube):
    for each in (*STAND_INS, definition()):
        kube.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", each)
    measured = kube.create(NODES, node("measured", unschedulable=True))
    for path in (METRICS, TOPOLOGIES):
        wait_until(lambda path=path: is_served(kube, path))
    kube.create(METRICS, node_metric(measured, [], datetime.now(UTC)))


def is_served(kube, path):
    with suppress(ApiError):
        return kube.get(path)
    return None


def database_for(postgres_server, password):
    """As the image would make it, though under another user. The URL holds no password."""
    postgres_server.start()
    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        connection.execute(f"CREATE USER charted PASSWORD '{password}'")
        connection.execute("CREATE DATABASE charted OWNER charted")
    return f"postgresql://charted@127.0.0.1:{postgres_server.port}/charted"


@pytest.fixture(scope="module")
def reader(system):
    """A caller set up as the chart's notes say."""
    kube, rbac = system.kube, "/apis/rbac.authorization.k8s.io/v1"
    kube.create(f"{CORE}/serviceaccounts", {"metadata": {"name": "viewer"}})
    binding = {
        "metadata": {"name": "viewer"},
        "roleRef": {"kind": "ClusterRole", "name": "berth-reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": "berth"}],
    }
    kube.create(f"{rbac}/clusterrolebindings", binding)
    review = {
        "user": "system:serviceaccount:berth:viewer",
        "resourceAttributes": {"group": "berth.dev", "resource": "history", "verb": "get"},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(lambda: kube.create(reviews, {"spec": review})["status"]["allowed"])
    token = kube.create(f"{CORE}/serviceaccounts/viewer/token", {"spec": {}})["status"]["token"]
    return SimpleNamespace(url=f"http://127.0.0.1:{system.services['api'].port}", token=token)


def with_planted_value(manifest):
    manifest["spec"]["containers"][0] |= {
        "env": [{"name": "PASSWORD", "value": PLANTED}],
        "args": [f"--password={PLANTED}"],
        "command": ["serve", PLANTED],
    }
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    manifest["metadata"]["annotations"] = applied
    return manifest


@pytest.fixture(scope="module")
def history(system, reader):
    """Two nodes filled, one pod refused, and one that preempts."""
    kube = system.kube
    kube.create_many(NODES, [node("a", "2"), node("b", "2")])
    kube.create_many(PODS, [with_planted_value(pod(f"p{number}", "1")) for number in range(4)])
    for number in range(4):
        wait_bound(kube, f"p{number}")
    kube.create(PODS, with_planted_value(pod("extra", "3")))
    wait_refused(kube, "extra")
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    kube.create(classes, {"metadata": {"name": "urgent"}, "value": 1000})
    kube.create(PODS, with_planted_value(pod("urgent", "1", priorityClassName="urgent")))
    [victim] = wait_until(
        lambda: [p for p in kube.list(PODS) if "deletionTimestamp" in p["metadata"]]
    )
    kube.delete(f"{PODS}/{victim['metadata']['name']}")
    wait_bound(kube, "urgent")
    client = Client(reader.url, token=reader.token)
    wait_until(lambda: [item.bind for item in client.decisions(pod="urgent")][:1] == ["bound"])
    return list(client.decisions())


def test_it_schedules_preempts_and_records_with_no_refusal(system, history):
    kube = system.kube
    assert overfilled_nodes(kube.list(NODES), kube.list(PODS)) == []
    assert sum(item.bind == "bound" for item in history) == 5
    wait_until(lambda: len(events(kube, "Scheduled")) == 5 and events(kube, "Preempted"))
    for service in system.services.values():
        assert "refuses this user" not in service.log_file.read_text()
        assert "forbidden" not in service.log_file.read_text()


def test_a_pod_has_one_connected_trace_across_four_services(system, history):
    [decision] = [item for item in history if item.pod.name == "p0"]

    def chain():
        spans = [
            (service, span)
            for service, span in system.receiver.spans
            if attributes_of(span)["k8s.pod.uid"] == decision.pod.uid
        ]
        children = {span.parent_span_id: (service, span) for service, span in spans}
        links, parent = [], b""
        while parent in children:
            links.append(children[parent])
            parent = links[-1][1].span_id
        return links if len(links) >= 4 else None

    links = wait_until(chain)
    assert [(service, span.name) for service, span in links] == [
        ("berth-node-watcher", "watch"),
        ("berth-scheduling-core", "decide"),
        ("berth-binder", "bind"),
        ("berth-recorder", "record"),
    ]
    assert len({span.trace_id for _, span in links}) == 1
    assert {attributes_of(span)["berth.decision.id"] for _, span in links[1:]} == {decision.id}


def test_the_binders_log_names_the_decision(system, history):
    [preemption] = [item for item in history if item.victims]
    lines = map(json.loads, system.services["binder"].log_file.read_text().splitlines())
    assert [line["decision"] for line in lines if line["event"] == "preempted"] == [preemption.id]


def scrape(service):
    with urllib.request.urlopen(f"http://127.0.0.1:{service.port}/metrics") as answer:
        return answer.read().decode()


def test_promtool_accepts_the_metrics_and_every_one_that_is_named_exists(system, history, tmp_path):
    rules = ROOT / "deploy" / "alerts.yaml"
    panels = json.loads((ROOT / "deploy" / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "5m") for p in panels for t in p["targets"]]
    as_rules = [{"record": f"panel{number}", "expr": text} for number, text in enumerate(queries)]
    (tmp_path / "panels").write_text(json.dumps({"groups": [{"name": "all", "rules": as_rules}]}))
    promtool("check", "rules", rules, tmp_path / "panels")

    kind = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    system.kube.create(TOPOLOGIES, kind | {"metadata": {"name": "no-zones"}, "zones": []})
    pattern = r"\b(?:berth|scheduler|process)_[a-z_]+"
    named = set(re.findall(pattern, " ".join([*queries, rules.read_text()])))

    def exported():
        text = "".join(map(scrape, system.services.values()))
        return set(re.findall(f"^{pattern}", text, re.MULTILINE))

    with suppress(AssertionError):
        wait_until(lambda: named <= exported(), 90, poll_s=0.5)
    assert named - exported() == set()
    system.kube.delete(f"{TOPOLOGIES}/no-zones")
    assert 'otel_scope_name="berth"' in scrape(system.services["scheduling-core"])
    for service in system.services.values():
        promtool("check", "metrics", given=scrape(service))


def test_the_history_needs_credentials(reader, history):
    with pytest.raises(BerthError, match="token"):
        list(Client(reader.url).decisions())


def inflated(export):
    rest, content = export.read_bytes().partition(b"\n")[2], b""
    while len(rest) > OFFSET_BYTES + DIGEST_BYTES:
        stream = zlib.decompressobj()
        content += stream.decompress(rest)
        rest = stream.unused_data
    return content


def test_no_planted_value_or_password_is_stored_logged_or_exported(system, reader, history):
    export = system.folder / "run.berth"
    environment = {"BERTH_SERVER": reader.url, "BERTH_TOKEN": reader.token}

    def berth(*arguments):
        done = subprocess.run([*BERTH, *arguments], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    berth("export", str(export))
    dump = [programs.find("pg_dump"), system.postgres_server.url_of("charted")]
    places = {
        "export, which is every stored batch": inflated(export),
        "snapshot": berth("snapshot"),
        "dump": subprocess.run(dump, capture_output=True, check=True).stdout,
        "decisions": repr(history).encode(),
        "NATS": b"".join(file.read_bytes() for file in system.bus.store_dir.rglob("*.blk")),
    }
    assert all(b"urgent" in content for content in places.values())
    for name, service in system.services.items():
        places[f"{name}'s log"] = service.log_file.read_bytes()
        places[f"{name}'s command"] = str(psutil.Process(service.process.pid).cmdline()).encode()
    for value in (PLANTED, reader.token, *system.passwords.values()):
        assert [name for name, content in places.items() if value.encode() in content] == []


async def connected(system, user):
    errors = asyncio.Queue()
    connection = await nats.connect(
        f"tls://127.0.0.1:{system.bus.port}",
        user=user,
        password=system.passwords[f"nats-{user}"],
        tls=ssl.create_default_context(cafile=system.cert),
        error_cb=errors.put,
        inbox_prefix=f"_INBOX.{user}",
    )
    return connection, errors


async def log_info(system):
    admin, _ = await connected(system, "berth")
    jetstream = admin.jetstream()
    info = await jetstream.stream_info(await jetstream.find_stream_name_by_subject("berth.log.*"))
    await admin.close()
    return info


@pytest.mark.parametrize(
    ("user", "subject"),
    [
        ("node-watcher", "berth.log.decisions"),
        ("binder", "berth.log.cluster"),
        ("binder", "berth.decisions.bound.default"),
        ("binder", "$KV.berth_leases.scheduling-core"),
        ("scheduling-core", "$JS.API.STREAM.PURGE.{log}"),
        ("scheduling-core", "$JS.API.STREAM.UPDATE.BERTH_DECISIONS"),
        ("recorder", "berth.log.binds"),
        ("api", "$JS.API.STREAM.MSG.GET.{log}"),
        ("subscriber", "berth.log.decisions"),
    ],
)
async def test_a_user_is_kept_to_its_own_subjects(system, user, subject):
    stream = (await log_info(system)).config.name
    connection, errors = await connected(system, user)
    await connection.publish(subject.format(log=stream), b"{}")
    assert "permissions violation" in str(await asyncio.wait_for(errors.get(), 30))
    await connection.close()


async def test_a_subscriber_hears_the_feed_and_cannot_reach_the_log(system, history):
    stream = (await log_info(system)).config.name
    connection, _ = await connected(system, "subscriber")
    body = json.dumps({"stream_name": stream}).encode()
    for call in ("STREAM.INFO", "STREAM.PURGE", "CONSUMER.CREATE"):
        answer = await connection.request(f"$JS.API.{call}.{stream}", body, timeout=30)
        assert json.loads(answer.data)["error"]["err_code"] == NO_JETSTREAM_IN_THIS_ACCOUNT
    everything = await connection.subscribe(">")
    await connection.flush()
    system.kube.create(PODS, pod("heard", "64"))
    heard = await everything.next_msg(60)
    assert heard.subject == "berth.decisions.unschedulable.default"
    await connection.close()


def doctor(system, reader):
    flags = ["--server", reader.url, "--kubeconfig", system.api_server.kubeconfig, "-o", "json"]
    done = subprocess.run(
        [*BERTH, "doctor", *flags], env={"BERTH_TOKEN": reader.token}, capture_output=True
    )
    assert done.stderr == b""
    findings = [json.loads(line) for line in done.stdout.splitlines()]
    assert all((each["status"] == "ok") == (each["fix"] is None) for each in findings)
    return done.returncode, [f"{f['status']} {f['check']}: {f['message']}" for f in findings]


def test_doctor_passes_the_chart_and_then_finds_what_is_broken(system, reader, history):
    status, findings = doctor(system, reader)
    assert status == 0, findings
    said = "\n".join(findings)
    assert "ok services: every service is ready" in said
    assert "ok rights: binder, as system:serviceaccount:berth:berth-binder, has what" in said
    assert re.search("usage: (Koordinator reports on 1|the NodeMetric of measured is stale)", said)
    assert "warning topology: no node reports" in said
    assert re.search("warning waiting pods: .*default/extra.*Insufficient cpu", said)

    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    system.kube.create(PODS, pod("claims", schedulerName="other", resourceClaims=claims))
    system.kube.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/berth-binder")
    system.services["metrics-collector"].kill()
    status, findings = doctor(system, reader)
    assert status == 1
    said = "\n".join(findings)
    assert "problem services: metrics-collector: does not answer" in said
    assert "berth-binder, may not create pods/binding" in said
    assert (
        "warning objects: Berth cannot evaluate spec.resourceClaims, set on default/claims" in said
    )


def test_doctor_goes_on_when_nothing_answers(tmp_path):
    flags = ["--server", f"http://127.0.0.1:{free_port()}", "--kubeconfig", tmp_path / "absent"]
    done = subprocess.run([*BERTH, "doctor", *flags], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert re.fullmatch(
        "problem +api .*\n +Fix: .*\nproblem +kubernetes .*\n +Fix: .*\n", done.stdout
    )


def test_an_upgrade_keeps_the_passwords(system):
    install(system.api_server, **VALUES | {"nats": {"replicas": 3}, "api": {"auth": "token"}})
    assert secret(system.kube, "berth") == system.passwords
