"""What a request needs. Whatever is not named here as open needs a right."""

from typing import NamedTuple

from litestar.utils import normalize_path

from berth_api.page import PATHS as PAGE_PATHS

GROUP = "berth.dev"
_OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics", *PAGE_PATHS})
# These are POSTs only because they take a body.
_QUESTIONS = frozenset({"/v1/replay", "/v1/fit", "/v1/drain"})


class Right(NamedTuple):
    """As a ClusterRole names it. No such resource exists in Kubernetes, and none has to."""

    verb: str
    resource: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}.{GROUP}"


READ = Right("get", "history")


def right_needed(method: str, path: str) -> Right | None:
    if method in ("GET", "HEAD"):
        return None if path in _OPEN_PATHS else READ
    # As the router spells it, or the right to edit feeds would open `/v1/fit/`.
    if method == "POST" and normalize_path(path) in _QUESTIONS:
        return READ
    return Right("delete" if method == "DELETE" else "create", "feeds")
