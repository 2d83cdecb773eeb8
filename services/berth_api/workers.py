"""Runs functions of the history in worker processes, so that none holds up the event loop.

A job is a question's `answer` method, or another function whose first argument is a `History`. It
is pickled with its other arguments, and what it returns or yields is sent as JSON. Its worker is
killed when its client goes away, which a `ProcessPoolExecutor` cannot do.
"""

import asyncio
import pickle
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import msgspec
from litestar import MediaType, Response
from litestar.exceptions import TooManyRequestsException
from litestar.response import Stream

from berth.errors import BerthError, UnavailableError
from berth_api.access.scopes import reader_namespace
from berth_api.parameters import AnyRequest
from berth_api.worker import LENGTH_BYTES, Reply, framed

QUESTIONS_AT_ONCE = 4
LONG_JOBS_AT_ONCE = 2
PLANS_AT_ONCE = 2
JSON_LINES = "application/x-ndjson"
_SLOT_WAIT_SECONDS = 3
_IDLE_WORKERS_MAX = 2
_HEARTBEAT_SECONDS = 10
_CLIENT_STALL_SECONDS = 300
# The engine is imported before the first job comes.
_PROGRAM = "import berth.questions.why, berth_api.worker; berth_api.worker.main()"

Answer = TypeVar("Answer")


class _Job:
    """Holds a worker and a slot until it ends."""

    def __init__(self, worker: asyncio.subprocess.Process, release: Callable[[bool], None]) -> None:
        self._worker = worker
        self._release: Callable[[bool], None] | None = release

    async def reply(self) -> tuple[str, bytes]:
        assert self._worker.stdout is not None
        read = self._worker.stdout.readexactly
        try:
            reply: Reply = pickle.loads(await read(int.from_bytes(await read(LENGTH_BYTES))))
        except asyncio.IncompleteReadError:
            self.end()
            raise UnavailableError("the api's worker stopped; the api's log may say why") from None
        if isinstance(reply, BerthError):
            self.end(reusable=True)
            raise reply
        if reply[0] == "end":
            self.end(reusable=True)
        return reply

    def end(self, *, reusable: bool = False) -> None:
        release, self._release = self._release, None
        if release:
            release(reusable)

    async def end_with(self, request: AnyRequest) -> None:
        """The server also reports a disconnection once the response is complete."""
        try:
            while (await request.receive())["type"] != "http.disconnect":
                pass
        finally:
            self.end()


class Workers:
    def __init__(self, database_url: str) -> None:
        self._database_url = database_url
        self._idle: list[asyncio.subprocess.Process] = []
        self._all: set[asyncio.subprocess.Process] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._question_slots = asyncio.Semaphore(QUESTIONS_AT_ONCE)
        self._long_slots = asyncio.Semaphore(LONG_JOBS_AT_ONCE)
        self._plan_slots = asyncio.Semaphore(PLANS_AT_ONCE)

    async def __aenter__(self) -> Self:
        self._idle.append(await self._spawn())
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in list(self._all):
            self._kill(worker)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    async def answer(
        self, request: AnyRequest, job: Callable[..., Answer], *arguments: object
    ) -> Response[Answer]:
        """For work of a few seconds: the response is what `job` returns."""
        busy = f"the api is answering {QUESTIONS_AT_ONCE} such questions already"
        running = await self._start(request, self._question_slots, busy, job, arguments)
        _, data = await running.reply()
        return Response(cast(Answer, data), media_type=MediaType.JSON, status_code=200)

    async def stream(
        self,
        request: AnyRequest,
        job: Callable[..., Iterator[object]],
        *arguments: object,
        media_type: str = JSON_LINES,
    ) -> Stream:
        """For long work that yields. What it raises before its first yield is an HTTP error.

        Each line is {"item": …} or {"progress": …}, or {} to show life; the last is {"end": true}
        or {"error": …}. With another `media_type`, the job yields the response's very bytes.
        """
        busy = f"the api is running {LONG_JOBS_AT_ONCE} long jobs already"
        running = await self._start(request, self._long_slots, busy, job, arguments)
        return await _streamed(running, media_type)

    async def plan(
        self, request: AnyRequest, job: Callable[..., Iterator[object]], *arguments: object
    ) -> Stream:
        """Like `stream`, for work that may take minutes, and so must not keep a `drain` waiting."""
        busy = f"the api is running {PLANS_AT_ONCE} plans or backtests already"
        running = await self._start(request, self._plan_slots, busy, job, arguments)
        return await _streamed(running, JSON_LINES)

    async def _start(
        self,
        request: AnyRequest,
        slots: asyncio.Semaphore,
        busy: str,
        job: Callable[..., object],
        arguments: tuple[object, ...],
    ) -> _Job:
        message = framed((job, arguments, reader_namespace(request.scope)))
        try:
            await asyncio.wait_for(slots.acquire(), _SLOT_WAIT_SECONDS)
        except TimeoutError:
            raise TooManyRequestsException(f"{busy}, its limit; try again later") from None
        try:
            worker = await self._take()
        except BaseException:
            slots.release()
            raise

        def release(reusable: bool) -> None:
            slots.release()
            if reusable and len(self._idle) < _IDLE_WORKERS_MAX:
                self._idle.append(worker)
            else:
                self._kill(worker)

        running = _Job(worker, release)
        self._keep(asyncio.create_task(running.end_with(request)))
        _send(worker, message)
        return running

    async def _take(self) -> asyncio.subprocess.Process:
        while self._idle:
            worker = self._idle.pop()
            if worker.returncode is None:
                return worker
            self._kill(worker)
        return await self._spawn()

    async def _spawn(self) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-c", _PROGRAM, stdin=pipe, stdout=pipe
        )
        self._all.add(worker)
        _send(worker, framed(self._database_url))
        return worker

    def _kill(self, worker: asyncio.subprocess.Process) -> None:
        self._all.discard(worker)
        with suppress(ProcessLookupError):
            worker.kill()
        self._keep(asyncio.create_task(worker.wait()))

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _send(worker: asyncio.subprocess.Process, data: bytes) -> None:
    assert worker.stdin is not None
    worker.stdin.write(data)


async def _streamed(job: _Job, media_type: str) -> Stream:
    replies = _replies(job, await job.reply())
    content = _as_lines(replies) if media_type == JSON_LINES else _as_bytes(replies)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Stream(content, media_type=media_type, headers=headers, status_code=200)


async def _replies(job: _Job, reply: tuple[str, bytes]) -> AsyncIterator[tuple[str, bytes]]:
    """Yields every reply, and a "heartbeat" whenever the job is silent for long."""
    while True:
        stalled = asyncio.get_running_loop().call_later(_CLIENT_STALL_SECONDS, job.end)
        try:
            yield reply
        finally:
            stalled.cancel()
        if reply[0] == "end":
            return
        reading = asyncio.create_task(job.reply())
        try:
            while not (await asyncio.wait([reading], timeout=_HEARTBEAT_SECONDS))[0]:
                yield "heartbeat", b""
            reply = reading.result()
        finally:
            reading.cancel()


async def _as_lines(replies: AsyncIterator[tuple[str, bytes]]) -> AsyncIterator[bytes]:
    try:
        async for kind, data in replies:
            if kind == "heartbeat":
                yield b"{}\n"
            else:
                yield b'{"%b":%b}\n' % (kind.encode(), data or b"true")
    except BerthError as error:
        yield msgspec.json.encode({"error": str(error)}) + b"\n"


async def _as_bytes(replies: AsyncIterator[tuple[str, bytes]]) -> AsyncIterator[bytes]:
    """After a failure the response ends early, so its format must show when it is whole."""
    with suppress(BerthError):
        async for kind, data in replies:
            if kind == "item":
                yield data
