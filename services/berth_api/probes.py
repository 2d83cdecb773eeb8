"""/healthz, /readyz and /metrics."""

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.openapi import ResponseSpec
from msgspec import Struct

from berth.runtime.telemetry import METRICS_CONTENT_TYPE, render_metrics
from berth_api.access.callers import Callers
from berth_api.backend import Backend
from berth_api.workers import AnyRequest


class Readiness(Struct):
    ready: bool
    waiting_for: list[str]


@get("/healthz")
async def healthz() -> dict[str, bool]:
    """200 while the api's process runs."""
    return {"alive": True}


@get("/readyz", responses={503: ResponseSpec(Readiness, generate_examples=False)})
async def readyz(
    request: AnyRequest, backend: NamedDependency[Backend], callers: NamedDependency[Callers]
) -> Response[Readiness]:
    """200 once Postgres, NATS and every service are ready; otherwise 503, with the reasons.

    A reason may name an address or an object, so a stranger learns only which service waits.
    """
    waits = await backend.waiting_for()
    if waits and not await callers.may_read(request.headers.get("Authorization")):
        waits = list(dict.fromkeys(f"{wait.partition(':')[0]}: not ready" for wait in waits))
    return Response(Readiness(not waits, waits), status_code=503 if waits else 200)


@get("/metrics", media_type="text/plain")
async def metrics() -> Response[bytes]:
    """The api's metrics, in Prometheus' format."""
    return Response(render_metrics(), headers={"Content-Type": METRICS_CONTENT_TYPE})


ROUTES = (healthz, readyz, metrics)
