"""HTTP extenders: how one is configured, what the engine asks it, and what it answered."""

from typing import Literal

from berth.model.base import Value

Verb = Literal["filter", "prioritize", "preempt"]


class Extender(Value, frozen=True):
    """Logged with the configuration, so it holds no keys or certificates."""

    url_prefix: str
    """Also its name."""
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    timeout_seconds: float = 5
    node_cache_capable: bool = False
    managed_resources: tuple[str, ...] = ()
    ignorable: bool = False
    dialect: Literal["kubernetes", "flowline"] = "kubernetes"
    tls_fingerprint: str = ""
    """A hash of its TLS settings, which stay in the configuration file."""


class Victims(Value, frozen=True):
    """The pods whose removal would make room on one node."""

    uids: tuple[str, ...]
    budget_violations: int = 0


class ExtenderCall(Value, frozen=True):
    extender: Extender
    verb: Verb
    nodes: tuple[str, ...] = ()
    """For filter and prioritize, sorted."""
    victims: dict[str, Victims] = {}
    """For preempt, by node."""
    pod_uid: str = ""
    """Set for a member of a gang, since one attempt then asks about many pods."""


class ExtenderReply(Value, frozen=True):
    """Kept in the decision, so that recomputing it calls no extender."""

    extender: str
    verb: Verb
    error: str | None = None
    passed: tuple[str, ...] = ()
    failed: dict[str, tuple[str, ...]] = {}
    """Nodes by reason, which may be empty."""
    unresolvable: dict[str, tuple[str, ...]] = {}
    """Like `failed`, for nodes on which preemption would not help."""
    scores: dict[str, int] = {}
    """Unweighted. A node that is absent scored 0."""
    victims: dict[str, Victims] = {}
