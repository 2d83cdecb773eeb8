"""Keeps other sites' pages from using an api that their reader's browser can reach.

A page can point its own name at the api's address, which the Host header gives away. Or it can
send a request whose answer it may not read, which the browser marks as coming from another site.
"""

import re
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address

from litestar.exceptions import PermissionDeniedException

from berth.errors import InputError
from berth_api.options import ApiOptions

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+?)\.?)(?::[0-9]+)?")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Hosts:
    def __init__(self, listening_on: str, options: ApiOptions) -> None:
        listed = options.allowed_hosts.replace(",", " ").split()
        self._names = {_allowed_name(each) for each in listed if each != "*"}
        self._on_loopback = is_loopback(listening_on)
        needed = self._on_loopback or not options.authenticates
        self._any = "*" in listed or not (needed or listed)

    def check(self, header: str) -> None:
        name = _name_in(header)
        if self._any or name in self._names or is_loopback(name):
            return
        # Probes and scrapers use the pod's address, and no page can borrow an address.
        if self._on_loopback or not _address(name):
            raise PermissionDeniedException(
                f"Host: {header[:300]!r} is not a name of this api; --allowed-hosts adds one"
            )


def check_same_site(method: str, headers: Mapping[str, str]) -> None:
    """Programs send none of these headers. A person may follow a link from anywhere."""
    if site := headers.get("sec-fetch-site"):
        followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        foreign = site not in ("same-origin", "none") and not followed_link
    else:
        origin = headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if foreign:
        raise PermissionDeniedException("the api answers no page of another site")


def _allowed_name(text: str) -> str:
    if name := _name_in(text):
        return name
    raise InputError(f"--allowed-hosts: {text!r} is not a host name, such as berth.example.com")


def _name_in(header: str) -> str:
    match = _HOST.fullmatch(header.lower())
    return (match["address"] or match["name"]) if match else ""


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None
