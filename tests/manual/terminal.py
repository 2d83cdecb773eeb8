"""A reader's terminal beside `berth up --demo`, in a folder that looks like a clone."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from berth_cli.local import programs
from berth_cli.local.child import die_with_parent
from tests.manual.pages import ROOT
from tests.rig import free_port, wait_until

_TIMEOUT_S = 120
_PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+|(?<=--port )\d+")
_ADDRESS = re.compile(r"(?<=://)[^/\s'\"]+|\b(?:localhost|\d+\.\d+\.\d+\.\d+)(?::\d+)?")


def redirected(text, ports):
    """`text` with the manual's ports replaced by ours. It may name no other address."""
    text = _PORT.sub(lambda port: str(ports[int(port[0])]), text)
    foreign = set(_ADDRESS.findall(text)) - {f"127.0.0.1:{port}" for port in ports.values()}
    assert not foreign, f"a sample may reach only the test's own servers, not {foreign}"
    return text


class Terminal(ExitStack):
    """Exported variables last from one command to the next. Closing it ends what still runs."""

    def __init__(self, demo, folder):
        super().__init__()
        self.demo, self.folder = demo, folder
        self._ports = {8420: demo.port, 4222: demo.nats_port, 8080: free_port(), 8443: free_port()}
        self._saved_variables = folder / ".variables"
        self._started = 0
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "deploy").symlink_to(ROOT / "deploy")
        self.variables = self._first_variables()
        self.output_of(f". {demo.data_dir}/env")

    def _first_variables(self):
        """Nothing is inherited, and no default address is left in force."""
        tools = [Path(sys.executable), programs.find("helm")]
        api = self.demo.child("api").environ()
        return {
            "PATH": os.pathsep.join([*(str(tool.parent) for tool in tools), os.environ["PATH"]]),
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "BERTH_NATS_URL": api["BERTH_NATS_URL"],
            "BERTH_DATABASE_URL": api["BERTH_DATABASE_URL"],
            "BERTH_PORT": str(self._ports[8080]),
            "BERTH_AGENT": f"http://127.0.0.1:{self._ports[8080]}",
            # pip installs into this folder, from no index. Its negative options read 0 as "on".
            "PIP_TARGET": str(self.folder / "site"),
            "PYTHONPATH": str(self.folder / "site"),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def run(self, command):
        """The exit status, and standard output followed by standard error."""
        script = f"{command}\nstatus=$?; env -0 > {self._saved_variables}; exit $status"
        done = subprocess.run(
            **self._in_bash(script), capture_output=True, text=True, timeout=_TIMEOUT_S
        )
        saved = self._saved_variables.read_text().split("\0")
        self.variables = dict(each.split("=", 1) for each in saved if each)
        return done.returncode, done.stdout + done.stderr

    def output_of(self, command):
        status, output = self.run(command)
        assert status == 0, f"{command}\n{output}"
        return output

    def start(self, command, until):
        """Start a command that does not end, and wait for `until(process, output)`."""
        self._started += 1
        log = self.folder / f".output-{self._started}"
        with log.open("w") as output:
            process = subprocess.Popen(
                **self._in_bash(f"exec {command}"),
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent(),
            )
        self.callback(stop, process)

        def has_begun():
            assert process.poll() is None, f"{command}\n{log.read_text()}"
            return until(process, log.read_text(errors="replace"))

        wait_until(has_begun, _TIMEOUT_S, what=command)
        return process

    def write(self, name, text):
        (self.folder / name).write_text(redirected(text, self._ports))
        return name

    def _in_bash(self, script):
        arguments = ["bash", "-u", "-o", "pipefail", "-c", redirected(script, self._ports)]
        place = {"cwd": self.folder, "env": self.variables, "stdin": subprocess.DEVNULL}
        return {"args": arguments, **place}


def stop(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
