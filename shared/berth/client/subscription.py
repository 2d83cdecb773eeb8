"""Follows /v1/events, and resumes where it was whenever the connection breaks."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

import msgspec

from berth.client.transport import Transport
from berth.client.types import BindResult, Event
from berth.errors import UnavailableError
from berth.model.decision import Decision, Outcome

_RECONNECT_SECONDS = 1
_DATA_FORMS: dict[str, type[Decision | BindResult]] = {
    **dict.fromkeys(get_args(Outcome), Decision),
    "bound": BindResult,
    "bind-failed": BindResult,
}

_log = logging.getLogger("berth.client")


class _CloudEvent(msgspec.Struct):
    id: str
    type: str
    data: msgspec.Raw


def follow(transport: Transport, query: Mapping[str, str], cursor: str | None) -> Iterator[Event]:
    has_connected = connected = False
    while True:
        headers = {} if cursor is None else {"Last-Event-ID": cursor}
        try:
            with transport.open("GET", "/v1/events", query, headers) as response:
                if response.headers.get_content_type() != "text/event-stream":
                    raise transport.not_berth("/v1/events is no event stream")
                if has_connected:
                    _log.warning("reconnected; carrying on from where the stream broke")
                has_connected = connected = True
                for frame in _frames(response):
                    if frame.get(b"event") == b"end":
                        return
                    cursor = frame[b"id"].decode() if b"id" in frame else cursor
                    if b"data" in frame and (event := _decode(frame[b"data"], cursor or "")):
                        yield event
            raise UnavailableError("the server closed the stream")
        except UnavailableError as error:
            if not has_connected:
                raise
            if connected:
                _log.warning("%s; reconnecting", error)
            connected = False
        time.sleep(_RECONNECT_SECONDS)


def _frames(lines: Iterable[bytes]) -> Iterator[dict[bytes, bytes]]:
    """Only a blank line completes a frame, so one that was cut off is never seen."""
    frame: dict[bytes, bytes] = {}
    for line in lines:
        if content := line.rstrip(b"\r\n"):
            field, _, value = content.partition(b":")
            frame[field] = value.removeprefix(b" ")
        else:
            yield frame
            frame = {}


def _decode(data: bytes, cursor: str) -> Event | None:
    """None for a type that only a newer server knows."""
    event = msgspec.json.decode(data, type=_CloudEvent)
    if form := _DATA_FORMS.get(event.type):
        return Event(event.id, event.type, msgspec.json.decode(event.data, type=form), cursor)
    return None
