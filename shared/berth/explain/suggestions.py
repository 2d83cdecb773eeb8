"""Runs the engine on each possible change, and keeps those that place the pod."""

from collections.abc import Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from berth.events.types import Changed
from berth.explain.answer import Suggestion
from berth.explain.case import Case, lifted
from berth.explain.changes import Change, possible_changes
from berth.explain.survey import Survey

_TRIALS_MAX = 64


def suggestions(survey: Survey) -> Iterator[Suggestion]:
    """Smallest first, and one of each kind. The engine is left as it was."""
    offered = set()
    for change in possible_changes(survey)[:_TRIALS_MAX]:
        suggestion = change.suggestion
        kind = (suggestion.kind, suggestion.key if suggestion.kind == "lower-request" else "")
        if kind not in offered and (node := _node_after(survey.case, change)):
            offered.add(kind)
            yield replace(suggestion, node=node)


def _node_after(case: Case, change: Change) -> str | None:
    engine = case.engine
    with ExitStack() as undo:
        if change.removed:
            undo.enter_context(lifted(case.table, change.removed.uid))
        if change.node:
            undo.callback(engine.apply, Changed(engine.ledger.nodes[change.node.name]))
            engine.apply(Changed(change.node))
        return case.decide(change.pod or case.pod).node
