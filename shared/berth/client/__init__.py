"""Query Berth's history and follow its decisions, knowing only the server's URL.

    from berth.client import Client

    for decision in Client().decisions(outcome="unschedulable", since="1h"):
        print(decision.pod, decision.message)

The names in `__all__` are public. The modules of this package are internal.
"""

from berth.client.client import Client
from berth.client.types import BindResult, Event, Feed, Preemption, StoredDecision
from berth.errors import BerthError, InputError, UnavailableError
from berth.model.decision import Candidate, Decision, GangAttempt, PodRef
from berth.model.wait import WaitChange

__all__ = [
    "BerthError",
    "BindResult",
    "Candidate",
    "Client",
    "Decision",
    "Event",
    "Feed",
    "GangAttempt",
    "InputError",
    "PodRef",
    "Preemption",
    "StoredDecision",
    "UnavailableError",
    "WaitChange",
]
