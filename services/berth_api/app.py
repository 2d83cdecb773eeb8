"""The application: its routes. `Guard` decides who reaches them."""

from importlib.metadata import version
from typing import Any

from litestar import Litestar, get
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.routes import HTTPRoute

from berth_api import (
    capacity,
    cluster,
    decisions,
    devices,
    events,
    health,
    history,
    page,
    questions,
)
from berth_api.access.guard import Callers
from berth_api.access.route import get_access
from berth_api.backend import Backend
from berth_api.limits import BoundedBodies
from berth_api.parameters import AnyRequest, decision_filter
from berth_api.problems import RefusableOperation, problem_response


def create_app(backend: Backend, callers: Callers) -> Litestar:
    app = Litestar(
        [
            *capacity.ROUTES,
            *cluster.ROUTES,
            *decisions.ROUTES,
            *devices.ROUTES,
            *events.ROUTES,
            *health.ROUTES,
            *history.ROUTES,
            *page.ROUTES,
            *questions.ROUTES,
            get_access,
            openapi,
        ],
        dependencies={
            "backend": Provide(lambda: backend, sync_to_thread=False),
            "callers": Provide(lambda: callers, sync_to_thread=False),
            "wanted": Provide(decision_filter, sync_to_thread=False),
        },
        exception_handlers={Exception: problem_response},
        middleware=[BoundedBodies()],
        request_max_body_size=None,
        # The other renderers are pages that load their scripts from elsewhere.
        openapi_config=OpenAPIConfig(
            "Berth",
            version("kube-berth"),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
            # The empty one: an api on loopback asks for no token.
            security=[{"token": []}, {}],
        ),
        logging_config=None,
    )
    for route in app.routes:
        for handler in route.route_handlers if isinstance(route, HTTPRoute) else ():
            handler.operation_class = RefusableOperation
    return app


@get("/openapi.json", include_in_schema=False)
async def openapi(request: AnyRequest) -> dict[str, Any]:
    return request.app.openapi_schema.to_schema()
