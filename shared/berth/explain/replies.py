"""Answers the engine's calls to extenders from a decision's record."""

from collections.abc import Callable

from msgspec.structs import replace

from berth.model.decision import Decision
from berth.model.extender import ExtenderCall, ExtenderReply


def recorded_replies(decision: Decision) -> Callable[[ExtenderCall], ExtenderReply]:
    """Good for one attempt. A node that an extender was never asked about passes."""
    unused = list(decision.extender_replies)

    def ask(call: ExtenderCall) -> ExtenderReply:
        name = call.extender.url_prefix
        reply = next((r for r in unused if (r.extender, r.verb) == (name, call.verb)), None)
        if reply is None:
            return ExtenderReply(name, call.verb, passed=call.nodes, victims=call.victims)
        unused.remove(reply)
        # If it dropped nodes without naming them, they cannot be told from those it never saw.
        if call.verb != "filter" or any(reason.endswith(name) for reason in decision.reasons):
            return reply
        refused = refusals(reply)
        return replace(reply, passed=tuple(node for node in call.nodes if node not in refused))

    return ask


def refusals(reply: ExtenderReply) -> dict[str, str]:
    """The reason by node, for those that a filter reply names."""
    passed = set(reply.passed)
    return {
        node: reason
        for by_reason in (reply.failed, reply.unresolvable)
        for reason, nodes in by_reason.items()
        for node in nodes
        if node not in passed
    }
