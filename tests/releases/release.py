"""What is kept of one release, in a folder named for its version."""

import json
import os
import pwd
import subprocess
import tarfile
from pathlib import Path

from berth_cli.local import programs
from berth_cli.local.child import process_options
from tests.recorder.rig import berth

FOLDER = Path(__file__).parent
PASSWORD = "example"
UNRECORDED = "unrecorded"
"""A pod whose decision is in the data directory's log, and not yet in its Postgres."""

# Each start writes these anew, and they name the machine's paths and ports.
_OF_ONE_RUN = ("env", "bin", "logs", "postgres/data/postmaster.opts")
_POSTGRES_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.data_archive = folder / "data-dir.tar.xz"
        self.dump = folder / "berth.dump"
        self.export = folder / "history.berth"
        self.decisions_file = folder / "decisions.json"
        self.waits_file = folder / "waits.json"

    @classmethod
    def all(cls):
        """The oldest first."""
        folders = sorted(FOLDER.glob("[0-9]*"), key=lambda folder: _numbers(folder.name))
        return [cls(folder) for folder in folders]

    @property
    def decisions(self):
        """What `berth history` printed."""
        return json.loads(self.decisions_file.read_text())

    @property
    def waits(self):
        """What `berth history --waits` printed. 0.1.0 has no such file."""
        return json.loads(self.waits_file.read_text())

    def pack_data_dir(self, data_dir):
        """Of a `berth up` that has stopped. Postgres then needs none of its 16 MB of WAL."""
        program = programs.find("postgres").with_name("pg_resetwal")
        options = process_options({}, data_dir / "postgres/data", _POSTGRES_USER)
        subprocess.run([program, "."], check=True, capture_output=True, **options)
        # Postgres's four databases have nearly the same files, which compress best side by side.
        paths = sorted(data_dir.rglob("*"), key=lambda path: (path.is_file(), path.name, path))
        with tarfile.open(self.data_archive, "w:xz") as archive:
            for path in paths:
                name = path.relative_to(data_dir)
                if not any(map(name.is_relative_to, _OF_ONE_RUN)):
                    archive.add(path, name, recursive=False, filter=_without_owner)

    def unpack_data_dir(self, data_dir):
        data_dir.mkdir()
        with tarfile.open(self.data_archive) as archive:
            archive.extraction_filter = lambda member, _: member  # Postgres insists on its modes.
            archive.extractall(data_dir)
        if _POSTGRES_USER:
            for path in (data_dir / "postgres", *(data_dir / "postgres").rglob("*")):
                os.chown(path, _POSTGRES_USER.pw_uid, _POSTGRES_USER.pw_gid)


def database_url_of(data_dir):
    command = ["sh", "-c", '. "$0" && echo "$PGPORT"', data_dir / "env"]
    port = int(subprocess.check_output(command))
    return f"postgresql://berth:{PASSWORD}@127.0.0.1:{port}/berth"


def history(server, *flags):
    result = berth("history", *flags, "-o", "json", "--server", server)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def _numbers(version):
    return tuple(map(int, version.split(".")))


def _without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
