"""Where the API server is and how to prove who we are, from the `kubernetes` package's loaders."""

import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yarl import URL

from berth.errors import InputError, UnavailableError


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: str | None
    server_name: str | None
    proxy: str | None


class CredentialSource:
    """A kubeconfig, or the pod's service account. `load` blocks: it may run an exec plugin."""

    def __init__(self, kubeconfig: Path | None) -> None:
        named = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        in_cluster = not named and "KUBERNETES_SERVICE_HOST" in os.environ
        self._paths = None if in_cluster else named or str(Path.home() / ".kube" / "config")
        self.name = f"kubeconfig {self._paths}" if self._paths else "the pod's service account"
        self._configuration: Any = None
        self._uses_plugin = False
        self._tls: tuple[object, ssl.SSLContext] | None = None

    def load(self, *, anew: bool = False) -> Credentials:
        """An exec plugin runs again only once its last answer expires, or if `anew`."""
        with _complaints() as complaints:
            try:
                # Files are cheap to read again, and rotate unannounced. Plugins are neither.
                if anew or self._configuration is None or not self._uses_plugin:
                    self._configuration = self._read()
                configuration = self._configuration
                _check_address(configuration.host)
                authorization = configuration.get_api_key_with_prefix("BearerToken")
                tls = self._tls_context(configuration)
            except InputError:
                raise
            except Exception as error:  # The loaders raise whatever a malformed file leads to.
                raise InputError(f"{self.name}: {_first_line(error)}") from error
        if complaints:
            self._configuration = None
            raise UnavailableError(f"{self.name}: its credential plugin failed: {complaints[0]}")
        return Credentials(
            server=configuration.host,
            tls=tls,
            authorization=authorization.strip() if authorization else None,
            server_name=configuration.tls_server_name,
            proxy=configuration.proxy,
        )

    def _read(self) -> Any:
        # Slow to import, and some services never need the cluster.
        from kubernetes import config
        from kubernetes.client import Configuration

        configuration = Configuration()
        if self._paths is None:
            config.load_incluster_config(configuration)
            return configuration
        if not any(Path(path).expanduser().is_file() for path in self._paths.split(os.pathsep)):
            raise InputError(f"{self.name}: no such file")
        merged = config.kube_config.KubeConfigMerger(self._paths).config
        loader = config.kube_config.KubeConfigLoader(merged, config_base_path=None)
        loader.load_and_set(configuration)
        self._uses_plugin = "exec" in (loader._user or ())
        return configuration

    def _tls_context(self, configuration: Any) -> ssl.SSLContext:
        """The same object while the files are the same, since connections are pooled by it."""
        files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
        contents = (configuration.verify_ssl, *(Path(f).read_bytes() if f else b"" for f in files))
        if self._tls is None or self._tls[0] != contents:
            context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
            # Python 3.13's strict mode refuses the certificates of many older clusters.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if not configuration.verify_ssl:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if configuration.cert_file:
                context.load_cert_chain(configuration.cert_file, configuration.key_file)
            self._tls = (contents, context)
        return self._tls[1]


def _check_address(server: str) -> None:
    with suppress(ValueError):
        if (url := URL(server)).scheme in ("http", "https") and url.raw_host and url.port:
            return
    raise ValueError("its cluster's server is not an http or https address")


def _first_line(error: Exception) -> str:
    """A YAML error goes on to quote the file, which may hold a token."""
    mark = getattr(error, "problem_mark", None)
    if mark is not None:
        return f"line {mark.line + 1} is not valid YAML"
    if isinstance(error, TypeError | AttributeError | KeyError):
        return "this is not a kubeconfig"
    return str(error).partition("\n")[0]


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """The loader only logs a failed exec plugin, and would go on with no credentials."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.module == "kube_config":
                messages.append(record.getMessage())

    handler = Collector(logging.ERROR)
    logging.getLogger().addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger().removeHandler(handler)
