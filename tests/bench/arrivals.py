"""When objects appear on a watch. It only counts lines, to leave the cores to the schedulers."""

import http.client
import socket
import ssl
import threading
import time
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Arrivals:
    def __init__(self, api_server, path, field_selector):
        self.times = []
        version = api_server.client.get(f"{path}?limit=1")["metadata"]["resourceVersion"]
        query = {"watch": "true", "resourceVersion": version, "fieldSelector": field_selector}
        tls = ssl.create_default_context(cafile=api_server.ca_file)
        self._connection = http.client.HTTPSConnection(urlsplit(api_server.url).netloc, context=tls)
        headers = {"Authorization": f"Bearer {api_server.token}", "Accept": _METADATA_ONLY}
        self._connection.request("GET", f"{path}?{urlencode(query)}", headers=headers)
        self._thread = threading.Thread(target=self._read, args=[self._connection.getresponse()])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    def _read(self, response):
        with suppress(OSError, ValueError, http.client.HTTPException):
            for line in response:
                if line.startswith(b'{"type":"ADDED"'):
                    self.times.append(time.monotonic())
