"""Real servers for any test that names one."""

import shutil

import pytest

from tests.rig import ApiServer, Nats, Postgres


@pytest.fixture
def nats_server(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    server = Postgres(folder)
    # No test cuts the power, and syncing each test's database would take most of the time.
    (folder / "data" / "postgresql.auto.conf").write_text("fsync = off\n")
    with server:
        yield server
    shutil.rmtree(folder / "data")


@pytest.fixture
def database_url(postgres_server):
    # An earlier test may have failed while it had the server stopped.
    postgres_server.start()
    return postgres_server.create_database()


@pytest.fixture
def api_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with ApiServer(folder) as server:
        yield server
    # pytest keeps its last runs' folders, and etcd reserves 128 MB in each.
    shutil.rmtree(folder / "etcd")


@pytest.fixture
def kube(api_server):
    """A client of `api_server` that shares no code with Berth."""
    return api_server.client
