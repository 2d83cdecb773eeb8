"""/v1/replay, /v1/snapshot, /v1/export and /v1/hints: jobs on the history, each in a worker."""

from typing import Annotated

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import JSONBody, QueryParameter
from litestar.response import Stream
from msgspec import Struct

from berth.client.times import parse_time
from berth.model.config import Config
from berth.past.exporting import export
from berth.past.hints import hints
from berth.past.replay import replay
from berth.past.snapshot import snapshot
from berth.past.source import DecisionFilter
from berth_api.backend import Backend
from berth_api.parameters import TIME_FORMS, check_body, check_only, check_query
from berth_api.workers import JSON_LINES, AnyRequest

_BYTES = "application/octet-stream"

Time = Annotated[str | None, QueryParameter(description=TIME_FORMS)]


class ReplayRequest(Struct, forbid_unknown_fields=True):
    config: Config | None = None
    """An effective configuration to judge by, in place of the recorded ones."""


@post("/v1/replay", media_type=JSON_LINES, status_code=200)
async def replay_decisions(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    wanted: NamedDependency[DecisionFilter],
    data: JSONBody[ReplayRequest | None] = None,
) -> Stream:
    """Recompute stored decisions. The items are what differs, then a summary. Changes nothing."""
    check_query(request)
    await check_body(request, ReplayRequest | None)
    return await backend.workers.stream(request, replay, wanted, data and data.config)


@get("/v1/snapshot", media_type=JSON_LINES)
async def get_snapshot(
    request: AnyRequest, backend: NamedDependency[Backend], at: Time = None
) -> Stream:
    """The cluster as it was. The items are Kubernetes objects."""
    check_only(request, "at")
    return await backend.workers.stream(request, snapshot, parse_time(at, "at") if at else None)


@get("/v1/export", media_type=_BYTES)
async def get_export(
    request: AnyRequest, backend: NamedDependency[Backend], since: Time = None, until: Time = None
) -> Stream:
    """A range of the history as one file, for `--from`."""
    check_only(request, "since", "until")
    start = parse_time(since, "since") if since else None
    end = parse_time(until, "until") if until else None
    return await backend.workers.stream(request, export, start, end, media_type=_BYTES)


@get("/v1/hints", media_type=JSON_LINES)
async def get_hints(
    request: AnyRequest, backend: NamedDependency[Backend], wanted: NamedDependency[DecisionFilter]
) -> Stream:
    """Why these filters may match nothing. The items are sentences."""
    check_query(request)
    return await backend.workers.stream(request, hints, wanted)


ROUTES = (replay_decisions, get_snapshot, get_export, get_hints)
