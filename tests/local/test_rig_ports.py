"""The rig's guard against an address with no port. Nothing here opens a connection."""

import socket

import pytest

from tests.rig.ports import guarded, own_url


@pytest.mark.parametrize("url", ["http://127.0.0.1:", "http://127.0.0.1", "http://127.0.0.1:0", ""])
def test_a_url_without_a_port_is_refused(url):
    with pytest.raises(AssertionError, match="own server"):
        own_url(url)


def test_only_a_port_that_a_url_implies_is_refused():
    reached = []
    connect = guarded(lambda _, address: reached.append(address))
    for port in (80, 443):
        with pytest.raises(AssertionError, match="own server"):
            connect(None, ("127.0.0.1", port))
    connect(None, ("127.0.0.1", 15_000))
    assert reached == [("127.0.0.1", 15_000)]
    assert socket.socket.connect.__qualname__ == connect.__qualname__
