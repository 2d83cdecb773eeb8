"""The two ways to a kubelet: through the API server, or straight."""

import os
import ssl
from pathlib import Path

from yarl import URL

from berth.errors import InputError, UnavailableError
from berth.kube.client import KubeClient
from berth_metrics_collector.sampling import Wanted
from berth_metrics_collector.settings import UsageSettings
from berth_metrics_collector.sources import http
from berth_metrics_collector.sources.addresses import Addresses

_SUMMARY = "stats/summary"
_QUERY = {"only_cpu_and_memory": "true"}
_SUMMARY_BYTES_MAX = 2**23
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ThroughApiServer:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def prepare(self, wanted: Wanted) -> None:
        pass

    async def summary(self, node: str) -> bytes:
        return await self._client.get(f"/api/v1/nodes/{node}/proxy/{_SUMMARY}", _QUERY)


class Straight:
    """Needs only the right to `nodes/stats`, where `nodes/proxy` opens the whole kubelet."""

    def __init__(
        self, settings: UsageSettings, addresses: Addresses, kubeconfig: Path | None
    ) -> None:
        self._pattern, self._addresses = settings.kubelet_url or "", addresses
        self._token_file = settings.kubelet_token_file
        if self._url("node", "192.0.2.1").scheme == "https":
            self._token_file = self._token_file or _of_service_account("token", kubeconfig)
        ca_file = settings.kubelet_ca_file or _of_service_account("ca.crt", kubeconfig)
        self._tls = False if settings.kubelet_insecure_tls else _trusting(ca_file)

    async def prepare(self, wanted: Wanted) -> None:
        if "{ip}" in self._pattern:
            await self._addresses.refresh(wanted)

    async def summary(self, node: str) -> bytes:
        ip = self._addresses.internal_ip_of.get(node, "")
        if not ip and "{ip}" in self._pattern:
            raise UnavailableError("the node has no InternalIP")
        url = (self._url(node, ip) / _SUMMARY).with_query(_QUERY)
        where = f"the kubelet at {url.host_port_subcomponent}"
        status, body = await http.get(url, where, _SUMMARY_BYTES_MAX, self._token_file, self._tls)
        if status != 200:
            raise UnavailableError(
                f"{where} answered {status}: {body[:200].decode(errors='replace')}"
            )
        return body

    def _url(self, node: str, ip: str) -> URL:
        text = self._pattern.replace("{node}", node).replace("{ip}", f"[{ip}]" if ":" in ip else ip)
        return http.checked_url(text, "--kubelet-url", "https://{ip}:10250")


def _of_service_account(name: str, kubeconfig: Path | None) -> Path | None:
    """A kubeconfig may be another cluster's, whose kubelets must not get this one's token."""
    path = _SERVICE_ACCOUNT / name
    return path if path.exists() and not (kubeconfig or os.environ.get("KUBECONFIG")) else None


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file}: cannot read certificates from it: {error}") from error
    # Python 3.13's strict mode refuses the certificates of many older clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
