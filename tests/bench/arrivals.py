"""When objects appear on a watch. It parses nothing meanwhile, to spare the cores."""

import http.client
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Arrivals:
    def __init__(self, api_server, path, field_selector, change="ADDED", on_first=None):
        self._times, self._lines, self._fault = [], [], None
        self._prefix, self._on_first = f'{{"type":"{change}"'.encode(), on_first
        # From the server's cache, which refuses a watch from before it was filled.
        nothing = api_server.client.get(f"{path}?resourceVersion=0&labelSelector=no-such-label")
        self._path, self._selector = path, field_selector
        self._headers = {"Authorization": f"Bearer {api_server.token}", "Accept": _METADATA_ONLY}
        tls = ssl.create_default_context(cafile=api_server.ca_file)
        self._connection = http.client.HTTPSConnection(urlsplit(api_server.url).netloc, context=tls)
        self._connection.connect()
        self._connection.auto_open = False
        self._socket = self._connection.sock
        version = nothing["metadata"]["resourceVersion"]
        self._thread = threading.Thread(target=self._follow, args=[self._watch(version), version])
        self._closing = False

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    @property
    def times(self):
        """A broken watch raises here, so that it is not taken for a slow scheduler."""
        if self._fault:
            raise self._fault
        return self._times

    def by_name(self):
        names = (_metadata(line)["name"] for line in self._lines)
        return dict(zip(names, self.times, strict=True))

    def _watch(self, version):
        query = {"watch": "true", "resourceVersion": version, "fieldSelector": self._selector}
        self._connection.request("GET", f"{self._path}?{urlencode(query)}", headers=self._headers)
        response = self._connection.getresponse()
        assert response.status == http.HTTPStatus.OK, response.read()
        return response

    def _follow(self, response, version):
        """A busy server ends watches, so each goes on from the last arrival."""
        try:
            while True:
                for line in response:
                    self._note(line)
                if self._lines:
                    version = _metadata(self._lines[-1])["resourceVersion"]
                response = self._watch(version)
        except Exception as error:
            self._fault = None if self._closing else error

    def _note(self, line):
        assert not line.startswith(b'{"type":"ERROR"'), line
        if line.startswith(self._prefix):
            now = time.monotonic()
            if self._on_first and not self._times:
                self._on_first()
            self._lines.append(line)
            self._times.append(now)


def _metadata(line):
    return json.loads(line)["object"]["metadata"]
