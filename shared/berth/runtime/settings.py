"""A service's settings. `berth run` fills them from flags and BERTH_* variables."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit


@dataclass(frozen=True, kw_only=True)
class Settings:
    nats_url: str = "nats://127.0.0.1:4222"
    database_url: str = "postgresql://berth@127.0.0.1:5432/berth"
    kubeconfig: Path | None = None
    config: Path | None = None
    data_dir: Path | None = None
    observe: bool = False
    host: str = "127.0.0.1"
    port: int = 8420
    log_max_bytes: int = 2**30
    feed_max_age_seconds: int = 24 * 3600


def without_secrets(url: str) -> str:
    """The address alone, fit for a message."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "a malformed address"
    if not parts.netloc:
        return url.rpartition("@")[2].partition("?")[0]
    return f"{parts.scheme}://{url.partition('//')[2].rpartition('@')[2].partition('?')[0]}"
