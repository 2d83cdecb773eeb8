"""Plain HTTP calls, with no header but those given."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple

from tests.rig import free_port, wait_until
from tests.rig.services import Service

TOKEN = "the-operators-own-token"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def error(self):
        return json.loads(self.body)["error"]


def call(api, method, path, token=None, headers=None, body=None):
    headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(http.client.HTTPConnection("127.0.0.1", api.port, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


@contextmanager
def api_with(folder, database_url, **settings):
    """NATS is down."""
    settings |= {"database_url": database_url, "nats_url": f"nats://127.0.0.1:{free_port()}"}
    with Service("api", folder, **settings) as api:
        api.url = f"{'https' if 'tls_cert_file' in settings else 'http'}://127.0.0.1:{api.port}"
        wait_until(lambda: _listens(api), what="the api to listen")
        yield api


def _listens(api):
    assert api.process.poll() is None, api.log_file.read_text()
    with closing(http.client.HTTPConnection("127.0.0.1", api.port)) as connection:
        try:
            connection.connect()
        except ConnectionRefusedError:
            return False
    return True
