"""Unpacks a package of this Debian or Ubuntu machine's release, without root or installing it."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from berth.errors import UnavailableError
from berth_cli.local.child import last_line


def unpack(package: str, prefix: Path) -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise UnavailableError("this machine has no apt-get to fetch it with")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if _run(["apt-get", "download", package], folder).returncode != 0:
            _download_with_private_lists(package, folder)
        archive = next(folder.glob("*.deb"))
        _check(_run(["dpkg", "-x", str(archive), str(prefix)], folder))


def _download_with_private_lists(package: str, folder: Path) -> None:
    """The machine's package lists are empty or stale, and only root may refresh those."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "cache").mkdir()
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}/cache"]
    # One unreachable source fails the update, though the package may be in another.
    _run([*apt, "update"], folder)
    _check(_run([*apt, "download", package], folder))


def _run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, umask=0o022)


def _check(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode != 0:
        raise UnavailableError(f"{result.args[0]} failed: {last_line(result.stderr)}")
