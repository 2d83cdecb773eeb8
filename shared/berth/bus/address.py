"""`--nats-url`: the server, the credentials and the TLS files."""

import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from berth.errors import InputError
from berth.runtime.settings import without_secrets

_FILES = ("ca", "cert", "key")


def connect_options(url: str) -> dict[str, Any]:
    """For nats-py, which keeps the TLS files as they are now through its own reconnections."""
    parts = _split(url)
    options: dict[str, Any] = {"servers": f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"}
    # As options, they also serve for the other servers that a cluster announces.
    if parts.password is not None:
        options |= {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
    elif parts.username:
        options["token"] = unquote(parts.username)
    files = dict(parse_qsl(parts.query, keep_blank_values=True))
    if files.keys() - _FILES or (files and parts.scheme != "tls"):
        raise InputError("--nats-url: only tls:// takes a query, and only ca=, cert= and key=")
    if parts.scheme == "tls":
        options |= {"tls": _tls_context(files), "tls_hostname": parts.hostname}
    return options


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        # After a bare `/` or `#` in a password, the user's name would be taken for the host.
        whole = parts.path in ("", "/") and not parts.fragment
        if whole and parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return parts
    raise InputError(
        f"--nats-url: {without_secrets(url)} is not like nats://USER:PASSWORD@HOST:PORT"
    )


def _tls_context(files: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
    except OSError as error:
        raise InputError(f"--nats-url: ca={files['ca']}: {_fault(error)}") from error
    if "cert" in files or "key" in files:
        try:
            context.load_cert_chain(files.get("cert", ""), files.get("key"), password="")
        except OSError as error:
            given = " ".join(f"{name}={files.get(name, '')}" for name in ("cert", "key"))
            raise InputError(f"--nats-url: {given}: {_fault(error)}") from error
    return context


def _fault(error: OSError) -> str:
    return "not the expected PEM" if isinstance(error, ssl.SSLError) else str(error.strerror)
