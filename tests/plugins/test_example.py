"""What the manual says of the plugin interface. tests/manual runs its example."""

import re
from pathlib import Path

from berth import plugins
from tests.builders import node, pod, read

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "plugins.md").read_text()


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
