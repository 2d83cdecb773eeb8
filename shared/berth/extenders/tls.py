"""TLS for extenders. The log holds only a fingerprint of each one's settings, which may include a
key, so every process that calls an extender finds the settings in the configuration file.
"""

import ssl
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from berth.config.extenders import TlsConfig
from berth.config.loading import read_tls_configs
from berth.errors import InputError
from berth.extenders.errors import CallError
from berth.model.extender import Extender


class Tls(NamedTuple):
    context: ssl.SSLContext
    server_name: str | None


class _Pem(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


class TlsSource:
    def __init__(self, config_file: Path | None) -> None:
        self._config_file = config_file
        self._settings = {"": TlsConfig()}
        """By fingerprint. Old ones stay, as the file may change to something that is refused."""
        self._built: dict[str, tuple[_Pem, Tls]] = {}
        self.read_file()

    def read_file(self) -> None:
        if self._config_file:
            with suppress(InputError):
                self._settings |= read_tls_configs(self._config_file)

    def tls_for(self, extender: Extender) -> Tls:
        """The same object while the files are the same, since connections are pooled by it."""
        fingerprint = extender.tls_fingerprint
        if fingerprint not in self._settings:
            self.read_file()
        if fingerprint not in self._settings:
            problem = "its TLS settings are not in this service's --config file"
            raise CallError(f"{problem}; give it the same one as scheduling-core", "unsent")
        settings = self._settings[fingerprint]
        pem = _Pem(
            settings.ca_data or _content(settings.ca_file, "caFile"),
            settings.cert_data or _content(settings.cert_file, "certFile"),
            settings.key_data or _content(settings.key_file, "keyFile"),
        )
        if fingerprint not in self._built or self._built[fingerprint][0] != pem:
            tls = Tls(_context(pem, settings.insecure), settings.server_name or None)
            self._built[fingerprint] = (pem, tls)
        return self._built[fingerprint][1]


def _content(path: str, field: str) -> bytes:
    try:
        content = Path(path).read_bytes() if path else b""
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise CallError(f"tlsConfig.{field} cannot be read: {cause}", "unsent") from error
    if path and not content:
        raise CallError(f"tlsConfig.{field} is empty", "unsent")
    return content


def _context(pem: _Pem, insecure: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=pem.authority.decode("ascii", "ignore") or None)
    except ssl.SSLError as error:
        raise CallError("the CA in tlsConfig is not a PEM certificate", "unsent") from error
    # Python 3.13's strict mode refuses certificates that kube-scheduler takes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if pem.certificate:
        _present(context, pem)
    return context


def _present(context: ssl.SSLContext, pem: _Pem) -> None:
    """Python loads a key only from a file. Nobody else can open this folder."""
    try:
        with TemporaryDirectory() as folder:
            chain = Path(folder) / "chain.pem"
            chain.write_bytes(pem.certificate + b"\n" + pem.key)
            context.load_cert_chain(chain, password=lambda: b"")
    except ssl.SSLError as error:
        problem = "the certificate and key in tlsConfig are not a matching, unencrypted PEM pair"
        raise CallError(problem, "unsent") from error
    except OSError as error:
        problem = f"loading a client certificate needs a temporary folder: {error.strerror}"
        raise CallError(problem, "unsent") from error
