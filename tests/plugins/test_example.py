"""The manual's example, installed and run as the manual says."""

import os
import re
import subprocess
import sys
from pathlib import Path

from berth import plugins
from tests.builders import node, pod, read
from tests.rig.up import BERTH

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "plugin"
MANUAL = (ROOT / "docs" / "plugins.md").read_text()


def test_the_manual_shows_the_examples_files():
    shown = dict(re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL))
    names = ("newest_hardware.py", "pyproject.toml", "config.yaml")
    assert shown == {name: (EXAMPLE / name).read_text() for name in names}


def test_once_installed_it_gives_the_manuals_output(tmp_path):
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, EXAMPLE]
    subprocess.run(install, check=True)
    [(command, output)] = re.findall(r"```console\n\$ berth (.*?)\n(.*?)```", MANUAL, re.DOTALL)
    result = subprocess.run(
        [*BERTH, *command.split()],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (result.stdout + result.stderr, result.returncode) == (output, 0)
    assert "default/web goes to new" in output


def test_all_that_the_manual_promises_exists():
    sections = dict(re.findall(r"### `(\w+)`\n(.*?)(?=\n##)", MANUAL, re.DOTALL))
    assert sorted(sections) == sorted(plugins.__all__)
    samples = {"Plugin": plugins.Plugin(None), "Pod": read(pod("p")), "Node": read(node("n"))}
    promised = [
        (samples.get(name, getattr(plugins, name)), member.replace("len", "__len__"))
        for name, text in sections.items()
        for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
        for member in re.findall(r"`(\w+)[^`]*`", cell)
    ]
    assert len(promised) == 21
    assert [member for holder, member in promised if not hasattr(holder, member)] == []
