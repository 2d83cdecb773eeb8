"""A NATS server with JetStream on loopback."""

import re
import subprocess
from importlib import resources
from pathlib import Path

from berth.errors import UnavailableError
from berth_cli.local import programs
from berth_cli.local.child import Child
from berth_cli.local.network import LOOPBACK, free_port, greets_with
from berth_cli.local.private_files import kept_secret

_ACCOUNTS = "nats-accounts.conf"
_VERSION_MIN = (2, 9)
_VERSION_WITH_SYNC = (2, 10)


class NatsServer(Child):
    """`url` is the services' account; `subscriber_url` needs no credentials and reads the feed."""

    def __init__(self, folder: Path, logs: Path, port: int | None = None) -> None:
        self.port = port or free_port()
        self.store_dir = folder / "store"
        password = kept_secret(folder / "password")
        self.url = f"nats://berth:{password}@{LOOPBACK}:{self.port}"
        self.subscriber_url = f"nats://{LOOPBACK}:{self.port}"
        program = programs.find("nats-server")
        config = _write_config(folder, _version(program))
        address = ["--addr", LOOPBACK, "--port", str(self.port)]
        super().__init__(
            "nats",
            [program, "--config", config, "--store_dir", self.store_dir, *address],
            logs,
            environment={"BERTH_NATS_PASSWORD": password},
        )

    def is_ready(self) -> bool:
        # It listens only once JetStream has recovered its streams.
        return greets_with(self.port, b"INFO")


def _version(program: Path) -> tuple[int, int]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.strip()
    match = re.search(r"(\d+)\.(\d+)\.", said)
    version = (int(match[1]), int(match[2])) if match else (0, 0)
    if version < _VERSION_MIN:
        raise UnavailableError(f"Berth needs nats-server 2.9 or newer; {program} says {said!r}")
    return version


def _write_config(folder: Path, version: tuple[int, int]) -> Path:
    (folder / _ACCOUNTS).write_text((resources.files(__package__) / _ACCOUNTS).read_text())
    # Otherwise an append is acknowledged before it is on disk. 2.9 rejects the key.
    sync = "sync_interval: always" if version >= _VERSION_WITH_SYNC else ""
    config = folder / "nats.conf"
    config.write_text(f"jetstream {{{sync}}}\ninclude ./{_ACCOUNTS}\n")
    return config
