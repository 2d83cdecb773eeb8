import pytest
from aiohttp.test_utils import TestClient, TestServer

from berth_strategy_agent.routes import Routes
from berth_strategy_agent.tokens import PUBLIC_KEY_FILE, Tokens
from tests.strategies.rig import Node


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture(scope="session")
def key_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="session")
def tokens(key_folder):
    return Tokens(key_folder)


@pytest.fixture
async def http(node, tokens, key_folder):
    """A client of `node`'s agent that sends a good token."""
    token = tokens.issue((key_folder / PUBLIC_KEY_FILE).read_text()).token
    server = TestServer(Routes(node.agent, tokens, "n1").application())
    async with TestClient(server, headers={"Authorization": f"Bearer {token}"}) as client:
        yield client
