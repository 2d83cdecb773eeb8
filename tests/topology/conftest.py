import pytest

from berth_topology_updater.node import pod_resources
from tests.topology.kubelet import FakeNode


@pytest.fixture
def node(monkeypatch):
    monkeypatch.setattr(pod_resources, "_SETTLE_SECONDS", 0)
    with FakeNode() as fake:
        yield fake
