"""Digests of the two inputs that a cached result depends on."""

import hashlib
from functools import lru_cache

import msgspec

from berth.model.strategy import Strategy
from berth_strategy_agent.processes import Pods

# As Go's JSON has them, so that a fingerprint is the one that Gthulhu's server would compute.
_ESCAPES = {mark.encode(): b"\\u%04x" % ord(mark) for mark in "<>&\u2028\u2029"}


def of_pods(pods: Pods) -> str:
    return _digest(
        [
            {
                "UID": uid,
                "Processes": [{"PID": each.pid, "Command": each.command} for each in pods[uid]],
            }
            for uid in sorted(pods)
        ]
    )


@lru_cache(maxsize=1)
def of_strategies(strategies: tuple[Strategy, ...]) -> str:
    """In the order given and with PIDs, since both change the result."""
    return _digest([_fields(strategy) for strategy in strategies])


def _fields(strategy: Strategy) -> dict[str, object]:
    fields = {
        "Priority": strategy.priority if strategy.priority > 1 else bool(strategy.priority),
        "ExecutionTime": strategy.execution_time,
        "Selectors": strategy.selectors,
        "CommandRegex": strategy.command_regex,
    }
    return fields | {"PID": strategy.pid} if strategy.pid else fields


def _digest(value: object) -> str:
    text = msgspec.json.encode(value)
    for mark, escape in _ESCAPES.items():
        text = text.replace(mark, escape)
    return hashlib.sha256(text).hexdigest()
