"""A TCP proxy from one service to one server, which can be cut, stalled or slowed."""

import asyncio
import time
from contextlib import contextmanager, suppress

LOOPBACK = "127.0.0.1"

_LEADERS_WRITE = (b"PUB berth.log.", b"PUB berth.decisions.")


class Link:
    """Like a network, it delivers what it held back even if the sender has died meanwhile."""

    def __init__(self, server_port):
        self.led_at = 0.0
        """When the service last sent what only a leader sends."""
        self._server_port = server_port
        self._delays = []
        self._traps = []
        self._cuts = 0
        self._ends = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, LOOPBACK, 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self._abort()

    @contextmanager
    def cut(self):
        self._cuts += 1
        self._abort()
        try:
            yield
        finally:
            self._cuts -= 1

    @contextmanager
    def delayed(self, delay):
        """`await delay()` comes before each piece of data, in either direction."""
        self._delays.append(delay)
        try:
            yield
        finally:
            self._delays.remove(delay)

    @contextmanager
    def trapped(self, trap):
        """`await trap(data)` comes before each piece on its way to the server."""
        self._traps.append(trap)
        try:
            yield
        finally:
            self._traps.remove(trap)

    def _abort(self):
        for end in list(self._ends):
            end.transport.abort()

    async def _serve(self, from_service, to_service):
        ends = {to_service}
        self._ends |= ends
        try:
            if not self._cuts:
                from_server, to_server = await asyncio.open_connection(LOOPBACK, self._server_port)
                ends.add(to_server)
                self._ends |= ends
                await asyncio.gather(
                    self._pump(from_service, to_server, outwards=True),
                    self._pump(from_server, to_service, outwards=False),
                )
        except (OSError, asyncio.CancelledError):
            pass  # asyncio would report a cancelled handler as an error.
        finally:
            self._ends -= ends
            for end in ends:
                end.close()

    async def _pump(self, source, sink, *, outwards):
        with suppress(OSError):
            while data := await source.read(2**16):
                if outwards:
                    if any(mark in data for mark in _LEADERS_WRITE):
                        self.led_at = time.monotonic()
                    for trap in list(self._traps):
                        await trap(data)
                for delay in list(self._delays):
                    await delay()
                if sink.is_closing():
                    break
                sink.write(data)
                await sink.drain()
        sink.close()
