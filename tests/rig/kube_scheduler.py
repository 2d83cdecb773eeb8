"""The real kube-scheduler, beside an `ApiServer`."""

import json
import signal
import ssl

from berth_cli.local import programs
from berth_cli.local.child import Child
from berth_cli.local.network import LOOPBACK, ask, free_port


class KubeScheduler(Child):
    """`with KubeScheduler(folder, api_server, {"profiles": [...]}):` waits until it schedules.

    `config` holds fields of a KubeSchedulerConfiguration. Unless it says otherwise there is no
    leader election and no client rate limit. `verbosity` is a level, or levels by source file,
    such as `{"schedule_one": 10}`. It logs to the file `log`, which each start adds to.
    """

    stop_signal = signal.SIGKILL

    def __init__(self, folder, api_server, config=None, verbosity=0, flags=()):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.config_file = folder / "kube-scheduler.json"
        self.config_file.write_text(json.dumps(_completed(config or {}, api_server.kubeconfig)))
        self._ca_file = folder / "kube-scheduler.crt"
        command = [
            programs.find("kube-scheduler"),
            f"--config={self.config_file}",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={folder}",
            _verbosity_flag(verbosity),
            *flags,
        ]
        super().__init__("kube-scheduler", command, folder)

    def is_ready(self):
        try:
            tls = ssl.create_default_context(cafile=self._ca_file)
        except OSError:
            return False
        return ask(self.port, "/readyz", tls)[0] == 200


def _completed(config, kubeconfig):
    connection = {"kubeconfig": str(kubeconfig), "qps": -1, **config.get("clientConnection", {})}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        **config,
        "clientConnection": connection,
    }


def _verbosity_flag(verbosity):
    if isinstance(verbosity, int):
        return f"--v={verbosity}"
    return "--vmodule=" + ",".join(f"{file}={level}" for file, level in verbosity.items())
