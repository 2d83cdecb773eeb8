"""What the client does without Berth's server. The rest is tested with the api."""

import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from berth.client import Client, InputError, UnavailableError
from berth.client.times import parse_time
from tests.recorder.rig import berth
from tests.rig import free_port


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01",
        "2026-03-01T00:00:00Z",
        "2026-03-01t00:00:00.000000001z",
        "2026-03-01 00:00",
        "2026-02-28T19:00:00-05:00",
    ],
)
def test_ways_to_write_a_time(text):
    assert parse_time(text, "since") == datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5h", "5400s", "0.0625d"])
def test_ways_to_write_a_duration(text):
    before = datetime.now(UTC)
    assert before <= parse_time(text, "since") + timedelta(minutes=90) <= datetime.now(UTC)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "90",
        "-1h",
        "1y",
        "20260301",
        "2026-02-30",
        "999999w",
        "9" * 400 + "d",
        "0001-01-01T00:00+01:00",
    ],
    ids=lambda text: text[:24],
)
def test_what_is_not_a_time_is_refused_by_name(text):
    with pytest.raises(InputError, match=r"^since: .* is not a time"):
        parse_time(text, "since")


COMMANDS = {
    "watch with no server": (["watch"], "cannot reach Berth at http://127.0.0.1:"),
    "history with no server": (["history"], "cannot reach Berth at http://127.0.0.1:"),
    "feed with no server": (["feed", "list"], "cannot reach Berth at http://127.0.0.1:"),
    "a bad time": (["history", "--since", "soon"], "--since: 'soon' is not a time"),
    "an address without a scheme": (["history", "--server", "127.0.0.1:1"], "http://HOST:PORT"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_exits_2_with_one_message(name, monkeypatch):
    arguments, expected = COMMANDS[name]
    monkeypatch.setenv("BERTH_SERVER", f"http://127.0.0.1:{free_port()}")
    result = berth(*arguments)
    [message] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert expected in message


STRANGERS = {
    "a web page": (b"HTTP/1.0 200 OK\r\n\r\n<html>", InputError, "does not answer as Berth"),
    "another service": (b"HTTP/1.0 404 No\r\n\r\n", InputError, "HTTP 404"),
    "a proxy with no backend": (b"HTTP/1.0 502 No\r\n\r\n<html>", UnavailableError, "HTTP 502"),
    "another protocol": (b"INFO {}\r\n", UnavailableError, "not HTTP"),
}


@pytest.mark.parametrize("name", STRANGERS)
def test_a_server_that_is_not_berth(name):
    answer, kind, expected = STRANGERS[name]

    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        client = Client(f"http://127.0.0.1:{server.server_port}")
        for call in (client.feeds, client.subscribe):
            threading.Thread(target=server.handle_request, daemon=True).start()
            with pytest.raises(kind, match=expected):
                call()


def test_importing_it_loads_nothing_heavy():
    script = "import sys, berth.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "berth.client" in loaded
    assert not loaded & {"numpy", "nats", "sqlalchemy", "kubernetes", "aiohttp", "litestar"}
