"""0.1.0's own client, command, services and RBAC roles.

clients/0.1.0.tar.xz is `git archive` of that release's shared, services, migrations and
deploy/rbac.yaml. It is kept because a checkout need not have the history.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("clients") / "0.1.0.tar.xz"

_RUN_COMMANDS = """
import json, sys
from click.testing import CliRunner
from berth_cli.main import main
results = (CliRunner().invoke(main, each, catch_exceptions=False) for each in json.load(sys.stdin))
print(json.dumps([(each.exit_code, each.stdout, each.stderr) for each in results]))
"""
_CHECK_ORIGIN = """
import os, berth.errors, berth_cli, berth_migrations
for each in (berth.errors, berth_cli, berth_migrations):
    assert each.__file__.startswith(tuple(os.environ["PYTHONPATH"].split(os.pathsep)))
"""
_RUN_BERTH = "from berth_cli.main import main; main()"
_METADATA = "Metadata-Version: 2.1\nName: kube-berth\nVersion: 0.1.0\n"


class OldPrograms:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.roles = folder / "deploy" / "rbac.yaml"
        with tarfile.open(ARCHIVE) as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder)
        # A service asks the installed package for its version.
        installed = folder / "shared" / "kube_berth-0.1.0.dist-info"
        installed.mkdir()
        (installed / "METADATA").write_text(_METADATA)
        sources = ("shared", "services", "migrations")
        self._path = os.pathsep.join(str(self.folder / each) for each in sources)

    @property
    def berth(self):
        """The start of a command line, as `Service` takes it."""
        return ["env", f"PYTHONPATH={self._path}", sys.executable, "-c", _CHECK_ORIGIN + _RUN_BERTH]

    def python(self, script, given):
        """Runs a script that reads JSON and prints JSON, with 0.1.0 in place of this version."""
        done = subprocess.run(
            [sys.executable, "-c", _CHECK_ORIGIN + script],
            input=json.dumps(given),
            env=os.environ | {"PYTHONPATH": self._path},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def commands(self, commands):
        """The exit status, standard output and standard error of each."""
        return self.python(_RUN_COMMANDS, commands)
