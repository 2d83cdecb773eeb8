"""The application: its routes, and errors as JSON."""

from importlib.metadata import version
from typing import Any

import structlog
from litestar import Litestar, Request, Response, get
from litestar.di import Provide
from litestar.exceptions import HTTPException, ValidationException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin

from berth.client.types import Problem
from berth.errors import InputError, UnavailableError
from berth_api import cluster, decisions, events, feeds, page, past, probes, questions, report
from berth_api.backend import Backend
from berth_api.parameters import decision_filter

_log = structlog.get_logger()


def create_app(backend: Backend) -> Litestar:
    return Litestar(
        [
            *cluster.ROUTES,
            *decisions.ROUTES,
            *events.ROUTES,
            *feeds.ROUTES,
            *past.ROUTES,
            *page.ROUTES,
            *probes.ROUTES,
            *questions.ROUTES,
            *report.ROUTES,
            openapi,
        ],
        dependencies={
            "backend": Provide(lambda: backend, sync_to_thread=False),
            "wanted": Provide(decision_filter, sync_to_thread=False),
        },
        exception_handlers={Exception: _problem},
        # The other renderers are pages that load their scripts from elsewhere.
        openapi_config=OpenAPIConfig(
            "Berth",
            version("kube-berth"),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
        ),
        logging_config=None,
    )


@get("/openapi.json", include_in_schema=False)
async def openapi(request: Request[Any, Any, Any]) -> dict[str, Any]:
    return request.app.openapi_schema.to_schema()


def _problem(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    match error:
        case InputError():
            status, message = 400, str(error)
        case UnavailableError():
            status, message = 503, str(error)
        case ValidationException(extra=[{"key": parameter, "message": fault}, *_]):
            status, message = 400, f"{parameter}: {fault}"
        case HTTPException(status_code=status, detail="Not Found" | "Method Not Allowed"):
            message = f"there is no route {request.method} {request.scope['path']}"
        case HTTPException(status_code=status) if status < 500:
            message = error.detail
        case _:
            _log.error("request failed", path=request.scope["path"], exc_info=error)
            status, message = 500, "the api failed; its log says why"
    return Response(Problem(message), status_code=status)
