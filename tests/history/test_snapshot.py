"""What `snapshot` writes, `simulate` reads back to the same model."""

from pathlib import Path

import msgspec
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.events.types import Changed
from berth.files.documents import parse_documents
from berth.kinds.registry import KINDS, as_manifest
from berth.manifests import read_manifests
from berth.model.gang import GROUP_KINDS
from berth.model.pod import Pod
from berth.questions.snapshot import snapshot
from tests.builders import NOW, decide, engine_with, node, pod, read
from tests.history.rig import Story


def read_text(text):
    return read_manifests(parse_documents(text, "test.yaml")).objects


EVERY_KIND = read_text(Path(__file__).with_name("every_kind.yaml").read_text())


def test_the_examples_cover_every_kind_and_every_field():
    assert {item.kind for item in EVERY_KIND} == set(KINDS)
    known, used = set(), set()
    for item in EVERY_KIND:
        # The three kinds of group share their fields, and each format has only some.
        kind = "Group" if item.kind in GROUP_KINDS else item.kind
        known |= {(kind, field) for field in item.__struct_fields__}
        used |= {(kind, field) for field in msgspec.to_builtins(item)}
    faults = {
        ("Node", "unreadable"),
        ("Pod", "unreadable"),
        ("ConfigMap", "fault"),
        ("Group", "fault"),
    }
    assert known - used == faults


def test_every_kind_comes_back_the_same_and_nothing_is_added():
    text = yaml.safe_dump_all(as_manifest(item, NOW) for item in EVERY_KIND)
    assert read_text(text) == EVERY_KIND


def requests(**others):
    amounts = {
        "cpu": st.sampled_from(["0", "30m", "100m", "150m", "2"]),
        "memory": st.sampled_from(["0", "1M", "200Mi", "300Mi", "1Gi"]),
        "hugepages-2Mi": st.sampled_from(["2Mi", "8Mi"]),
    }
    return st.fixed_dictionaries({}, optional=amounts | others)


def with_limits(amounts, limited):
    return {"requests": amounts, "limits": amounts if limited else {}}


DEVICES = {"gpu": st.just("1"), "example.com/nic": st.just("1")}
RESOURCES = st.builds(with_limits, requests(**DEVICES), st.booleans())
CONTAINER = st.fixed_dictionaries(
    {"image": st.sampled_from("ab"), "resources": RESOURCES},
    optional={"restartPolicy": st.just("Always")},
)
SPEC = st.fixed_dictionaries(
    {"containers": st.lists(CONTAINER, min_size=1, max_size=3)},
    optional={
        "initContainers": st.lists(CONTAINER, max_size=3),
        "overhead": requests(),
        "resources": st.fixed_dictionaries({"requests": requests()}),
    },
)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(SPEC)
def test_any_containers_come_back_with_the_same_totals(spec):
    original = read(pod("p", **spec))
    assert read(as_manifest(original, NOW)) == original


def test_what_was_unreadable_keeps_its_effect(database_url, stored):
    story = Story(node("closed", "64"), node("open"))
    placed = Pod("placed", "default", "placed", node="closed", unreadable="spec: bad")
    waiting = Pod("waiting", "default", "waiting", scheduler="berth", unreadable="spec: bad")
    story.append("cluster", Changed(placed), Changed(waiting))
    story.store(database_url)
    manifests = list(snapshot(stored, None))
    engine = engine_with(*manifests)
    assert [each.node for each in decide(engine, pod("new", "1")).candidates] == ["open"]
    assert decide(engine, manifests[-1]).outcome == "unschedulable"
