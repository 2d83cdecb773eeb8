"""What `berth up` checks first, which processes it runs, and in which order."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from berth.errors import InputError
from berth.files.text import write_private
from berth.kube.client import KubeClient
from berth.kube.kubeconfig import kubeconfig_paths, read_context
from berth_cli.local import programs
from berth_cli.local.child import Child
from berth_cli.local.control_plane import DemoCluster
from berth_cli.local.data_dir import DataDir
from berth_cli.local.nats_server import USERS, NatsServer
from berth_cli.local.network import LOOPBACK, answers_ok, ask, free_port, why_port_unusable
from berth_cli.local.postgres_server import PostgresServer
from berth_cli.local.supervisor import Supervisor

_READY_POLL_S = 0.2
_SILENT_WAIT_S = 10
_FACT_WRITERS = ("topology-updater", "metrics-collector")

NATS_PORT = 4222


@dataclass(frozen=True, kw_only=True)
class UpOptions:
    demo: bool
    kubeconfig: Path | None
    config: Path | None
    port: int
    nats_port: int
    observe: bool
    tsc_labels: str
    kubernetes_version: str = ""


class Service(Child):
    def __init__(self, name: str, logs: Path, environment: Mapping[str, str], port: int) -> None:
        self.port = port
        # -P keeps the working directory off the import path.
        command = [sys.executable, "-P", "-m", "berth_cli", "run", name, "--port", str(port)]
        super().__init__(name, command, logs, environment=environment)

    def is_ready(self) -> bool:
        """Liveness is enough here, because a service waits for its own dependencies."""
        return answers_ok(self.port, "/healthz")

    def waiting_for(self) -> list[str]:
        """The reasons that its /readyz gives; empty once it is ready."""
        status, body = ask(self.port, "/readyz")
        if status == 200:
            return []
        try:
            return [*json.loads(body)["waiting_for"]] or ["not ready"]
        except (ValueError, KeyError):
            return [f"no answer (see {self.log})"]


class System:
    """Creating one fetches the programs and prepares the data directory, but starts nothing."""

    def __init__(self, options: UpOptions, data: DataDir) -> None:
        self.options = options
        self.data = data
        self.api_url = f"http://{LOOPBACK}:{options.port}"
        self.nats = NatsServer(data.nats, data.logs, options.nats_port)
        self._postgres = PostgresServer(data.postgres, data.logs)
        self._cluster = DemoCluster(data) if options.demo else None
        self._kubeconfig = str(data.kubeconfig) if options.demo else self._pin_context()
        self._write_env()

    async def start(self, supervisor: Supervisor, report: Callable[[str], None]) -> None:
        """Returns once Berth is synced and able to decide."""
        report("Starting NATS and Postgres")
        await supervisor.start(self.nats, self._postgres)
        if self._cluster:
            report("Starting etcd, kube-apiserver and kube-controller-manager")
            await self._cluster.start(supervisor)
        report("Starting Berth's services")
        # Only the recorder can tell that the log was rewound, so it starts before any writer.
        recorder = self._service("recorder")
        await supervisor.start(recorder)
        await _wait_until_ready(recorder, report)
        names = ["node-watcher", *_FACT_WRITERS, "scheduling-core"]
        names += ["binder"] * (not self.options.observe)
        others = [self._service(name) for name in names + ["demo-nodes"] * self.options.demo]
        api = self._service("api", self.options.port)
        await supervisor.start(*others, api)
        await _wait_until_ready(api, report)

    def _service(self, name: str, port: int | None = None) -> Service:
        return Service(name, self.data.logs, self._environment_of(name), port or free_port())

    def _environment_of(self, service: str) -> dict[str, str]:
        """Our environment, which a credential plugin may need, plus the service's settings.

        Settings are variables and not flags, so that `ps` shows no secret.
        """
        environment = dict(os.environ)
        if self.options.demo:
            environment = {k: v for k, v in environment.items() if not k.lower().endswith("_proxy")}
        if service in USERS:
            environment["BERTH_NATS_URL"] = self.nats.url_for(service)
        if service in ("recorder", "api"):
            environment["BERTH_DATABASE_URL"] = self._postgres.url
        if service == "api":
            environment["BERTH_DATA_DIR"] = str(self.data.path)
        # The demo has KubeVirt's CRD but no controller, so with auto nobody would write labels.
        has_no_kubevirt = self.options.demo and self.options.tsc_labels == "auto"
        return environment | {
            "BERTH_HOST": LOOPBACK,
            "BERTH_WAIT_FOR": ",".join(_FACT_WRITERS),
            "BERTH_TSC_LABELS": "write" if has_no_kubevirt else self.options.tsc_labels,
            "BERTH_KUBECONFIG": self._kubeconfig,
            "BERTH_OBSERVE": str(self.options.observe),
            "BERTH_CONFIG": str(self.options.config or ""),
            "BERTH_KUBERNETES_VERSION": self.options.kubernetes_version,
        }

    def _pin_context(self) -> str:
        """A restarted service must not follow `kubectl config use-context` to another cluster."""
        if (paths := kubeconfig_paths(self.options.kubeconfig)) is None:
            return ""
        choice = {"current-context": read_context(paths).name}
        write_private(self.data.current_context, json.dumps(choice, ensure_ascii=False))
        return f"{self.data.current_context}{os.pathsep}{paths}"

    def _write_env(self) -> None:
        variables = {"BERTH_SERVER": self.api_url, **self._postgres.client_environment()}
        tools = [programs.find(name) for name in ("psql", "pg_dump", "pg_restore")]
        own = (Path(sys.executable).with_name(name) for name in ("berth", "kubectl-berth"))
        tools += [each for each in own if each.exists()]
        if self.options.demo:
            variables["KUBECONFIG"] = str(self.data.kubeconfig)
            tools.append(programs.find("kubectl"))
        self.data.link_programs(tools)
        self.data.write_env(variables)


async def _wait_until_ready(service: Service, report: Callable[[str], None]) -> None:
    """Waits with no time limit, since a large cluster is slow to list, and reports what for."""
    reported: list[str] = []
    reported_at = time.monotonic()
    while reasons := await asyncio.to_thread(service.waiting_for):
        if reasons != reported and time.monotonic() - reported_at > _SILENT_WAIT_S:
            report(f"Waiting for {service.name}: {'; '.join(reasons)}")
            reported, reported_at = reasons, time.monotonic()
        await asyncio.sleep(_READY_POLL_S)


def check_cluster(kubeconfig: Path | None) -> None:
    async def check() -> None:
        async with KubeClient(kubeconfig) as kube:
            await kube.check()

    try:
        asyncio.run(check())
    except InputError as error:
        if kubeconfig is not None:
            raise
        raise InputError(f"{error}; name a cluster with --kubeconfig, or try --demo") from error


def check_api_variables() -> None:
    """Refuse variables that the api would obey, after which `berth up` could not reach it."""
    for name in ("BERTH_TLS_CERT_FILE", "BERTH_TOKEN_REVIEW"):
        if os.environ.get(name):
            raise InputError(f"{name} is for `berth run api`; here, set BERTH_AUTH_TOKEN instead")


def check_port(port: int, flag: str) -> None:
    if refusal := why_port_unusable(port):
        raise InputError(f"cannot listen on {LOOPBACK}:{port}: {refusal}; choose another {flag}")


def choose_nats_port(asked: int | None, api_port: int) -> int:
    if asked == api_port:
        raise InputError(f"--port and --nats-port are both {api_port}")
    if asked is not None:
        check_port(asked, "--nats-port")
        return asked
    if api_port != NATS_PORT and not why_port_unusable(NATS_PORT):
        return NATS_PORT
    port = free_port()
    print(f"Port {NATS_PORT} is in use, so NATS takes {port}", file=sys.stderr)
    return port
