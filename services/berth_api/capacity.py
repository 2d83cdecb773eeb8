"""/v1/capacity, /v1/plan and /v1/backtest. A worker answers each, and changes nothing."""

from functools import partial
from typing import Annotated

from litestar import Response, get, post
from litestar.di import NamedDependency
from litestar.params import JSONBody, QueryParameter
from litestar.response import Stream

from berth.capacity.answer import Capacity, CapacityTrend
from berth.history.backtest.run import backtest
from berth.history.capacity_trend import capacity_trend
from berth.questions.capacity_requests import (
    AddQuestion,
    AddRequest,
    BacktestRequest,
    CapacityQuestion,
    RemoveQuestion,
    RemoveRequest,
)
from berth_api.backend import Backend
from berth_api.parameters import AnyRequest, At, Since, Until, check_body, check_only, time_in
from berth_api.workers import JSON_LINES

By = Annotated[str | None, QueryParameter(description="A node label. By default, the pool's.")]
UsageSeconds = Annotated[
    int | None, QueryParameter(description="How long a usage report counts.", gt=0, lt=2**31)
]


@get("/v1/capacity")
async def get_capacity(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    by: By = None,
    at: At = None,
    usage_seconds: UsageSeconds = None,
) -> Response[Capacity]:
    """What each group of nodes has, what is requested and used, and what is stranded."""
    check_only(request, "by", "at", "usage_seconds")
    question = CapacityQuestion(by or None, time_in(at, "at"), usage_seconds)
    return await backend.workers.answer(request, question.answer)


@get("/v1/capacity/trend")
async def get_capacity_trend(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    by: By = None,
    group: Annotated[str | None, QueryParameter(description="By default, all together.")] = None,
    since: Since = None,
    until: Until = None,
) -> Response[CapacityTrend]:
    """The same figures at evenly spaced times."""
    check_only(request, "by", "group", "since", "until")
    span = time_in(since, "since"), time_in(until, "until")
    return await backend.workers.answer(request, capacity_trend, by or None, group or None, *span)


@post("/v1/plan/add", media_type=JSON_LINES, status_code=200)
async def plan_add(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    data: JSONBody[AddRequest],
    at: At = None,
) -> Stream:
    """The fewest or cheapest nodes that place the waiting pods and some workloads. One item."""
    check_only(request, "at")
    await check_body(request, AddRequest)
    question = AddQuestion(data, time_in(at, "at"))
    return await backend.workers.plan(request, partial(question.answer, is_limited=True))


@post("/v1/plan/remove", media_type=JSON_LINES, status_code=200)
async def plan_remove(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    data: JSONBody[RemoveRequest],
    at: At = None,
) -> Stream:
    """The most nodes that can go together, and why the others must stay. One item."""
    check_only(request, "at")
    await check_body(request, RemoveRequest)
    question = RemoveQuestion(data, time_in(at, "at"))
    return await backend.workers.plan(request, partial(question.answer, is_limited=True))


@post("/v1/backtest", media_type=JSON_LINES, status_code=200)
async def run_backtest(
    request: AnyRequest,
    backend: NamedDependency[Backend],
    data: JSONBody[BacktestRequest],
    since: Since = None,
    until: Until = None,
) -> Stream:
    """Schedule a range again under another configuration. The items are samples, then a summary."""
    check_only(request, "since", "until")
    await check_body(request, BacktestRequest)
    span = time_in(since, "since"), time_in(until, "until")
    return await backend.workers.plan(request, backtest, data.config, *span)


ROUTES = (get_capacity, get_capacity_trend, plan_add, plan_remove, run_backtest)
