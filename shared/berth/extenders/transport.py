"""One POST to an extender, bounded in time and in the size of its reply."""

import asyncio
import io
from typing import Self

import aiohttp
import msgspec
from msgspec import Raw

from berth.extenders import lenient
from berth.extenders.errors import CallError, Progress
from berth.extenders.tls import TlsSource
from berth.model.extender import Extender

# A filter may echo the nodes that it was sent, in a roomier spelling.
_REPLY_BYTES_PER_REQUEST_BYTE = 3
_REPLY_BYTES_EXTRA = 8 * 2**20
# A proxy says these while the extender behind it may still be at work.
_NO_ANSWER = (408, 502, 503, 504)
# Shorter than servers' usual idle limits, so that no call goes out on a closing connection.
_KEEP_ALIVE_SECONDS = 1
# Connecting gives up before the call does, so that we know that nothing was sent.
_CONNECT_SHARE = 0.9


class Transport:
    """An async context manager."""

    def __init__(self, tls: TlsSource) -> None:
        self.tls = tls

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "berth", "Content-Type": "application/json"},
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, extender: Extender, verb: str, body: object, seconds: float) -> Raw:
        """The reply's body, if the status is 200. Anything else is a CallError."""
        try:
            async with asyncio.timeout(seconds):
                return await self._exchange(extender, verb, msgspec.json.encode(body))
        except aiohttp.ClientConnectorError as error:
            raise CallError(_why_unreachable(error), "unsent") from error
        except aiohttp.ConnectionTimeoutError as error:
            raise CallError("cannot connect: timed out", "unsent") from error
        except TimeoutError as error:
            raise CallError(f"no answer within {seconds:g}s", "unanswered") from error
        except aiohttp.ClientResponseError as error:
            raise CallError("its reply is not HTTP", "unanswered") from error
        except (aiohttp.ClientError, OSError) as error:
            raise CallError("the connection broke before its answer", "unanswered") from error
        except ValueError as error:  # Such as a host name that cannot be encoded.
            raise CallError(f"cannot connect: {error}", "unsent") from error

    async def _exchange(self, extender: Extender, verb: str, data: bytes) -> Raw:
        secure = extender.url_prefix.lower().startswith("https:")
        tls = self.tls.tls_for(extender) if secure else None
        async with self._session.post(
            f"{extender.url_prefix.rstrip('/')}/{verb}",
            data=io.BytesIO(data),
            ssl=tls.context if tls else True,
            server_hostname=tls.server_name if tls else None,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SHARE * extender.timeout_seconds),
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                progress: Progress = "unanswered" if response.status in _NO_ANSWER else "answered"
                raise CallError(f"it answered {verb} with status {response.status}", progress)
            limit = _REPLY_BYTES_PER_REQUEST_BYTE * len(data) + _REPLY_BYTES_EXTRA
            body = bytearray()
            async for part in response.content.iter_any():
                body += part
                if len(body) > limit:
                    raise CallError(f"its reply is larger than {limit >> 20} MiB")
        return await asyncio.to_thread(lenient.document, bytes(body))


def _why_unreachable(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return f"its certificate is not trusted: {cause}"
    if isinstance(error.os_error, ConnectionRefusedError):
        return "connection refused"
    return f"cannot connect: {error.os_error.strerror or type(error.os_error).__name__}"
