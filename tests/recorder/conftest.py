import pytest

from tests.rig.services import Service


@pytest.fixture
def recorder(tmp_path, nats_server, database_url):
    with Service("recorder", tmp_path, nats_url=nats_server.url, database_url=database_url) as it:
        it.wait_ready()
        yield it
