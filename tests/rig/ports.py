"""An address that lost its port means port 80 or 443, where some stranger may be listening."""

import socket
from urllib.parse import urlsplit

_IMPLIED_PORTS = (80, 443)


def own_url(url):
    """For a client in another process, such as a browser."""
    parts = urlsplit(url)
    assert parts.hostname == "127.0.0.1" and parts.port not in (None, 0, *_IMPLIED_PORTS), (
        f"{url} is not the address of a test's own server"
    )
    return url


def guarded(connect):
    def checked(self, address):
        implied = isinstance(address, tuple) and address[1] in _IMPLIED_PORTS
        assert not implied, f"{address} is not the address of a test's own server"
        return connect(self, address)

    return checked


def guard_this_process():
    socket.socket.connect = guarded(socket.socket.connect)
    socket.socket.connect_ex = guarded(socket.socket.connect_ex)
