"""Stands before the whole application, so that no route can be left out."""

from typing import cast

from litestar.exceptions import HTTPException
from litestar.types import ASGIApp, HTTPScope, Message, Receive, Scope, Send

from berth.errors import UnavailableError
from berth_api.access.callers import Callers
from berth_api.access.hosts import Hosts, check_same_site
from berth_api.access.rights import right_needed
from berth_api.problems import send_problem

_HEADERS = {
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
    b"x-content-type-options": b"nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, hosts: Hosts, callers: Callers) -> None:
        self._app = app
        self._hosts = hosts
        self._callers = callers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name.lower() for name, _ in message["headers"]}
                missing = [pair for pair in _HEADERS.items() if pair[0] not in own]
                message["headers"] = [*message["headers"], *missing]
            await send(message)

        try:
            # The server is set to speak nothing but HTTP.
            await self._check(cast(HTTPScope, scope))
        except (HTTPException, UnavailableError) as error:
            await send_problem(scope, send_with_headers, error)
        else:
            await self._app(scope, receive, send_with_headers)

    async def _check(self, scope: HTTPScope) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        self._hosts.check(headers.get("host", ""))
        if right := right_needed(scope["method"], scope["path"]):
            check_same_site(scope["method"], headers)
            await self._callers.check(headers.get("authorization"), right)
