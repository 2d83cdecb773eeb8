"""The query parameters that choose decisions."""

from typing import Annotated, Any, get_args

from litestar import Request
from litestar.params import FromQuery, QueryParameter

from berth.client.times import parse_time
from berth.errors import InputError
from berth.model.decision import Outcome
from berth.past.source import DecisionFilter

_OUTCOMES = ", ".join(get_args(Outcome))
_TIME_FORMS = "RFC 3339, a date, or how long ago, such as 90m."


def decision_filter(
    namespace: FromQuery[str | None] = None,
    pod: Annotated[str | None, QueryParameter(description="NAME or NAMESPACE/NAME.")] = None,
    node: FromQuery[str | None] = None,
    outcome: Annotated[str | None, QueryParameter(description=f"One of {_OUTCOMES}.")] = None,
    since: Annotated[str | None, QueryParameter(description=f"Included. {_TIME_FORMS}")] = None,
    until: Annotated[str | None, QueryParameter(description=f"Excluded. {_TIME_FORMS}")] = None,
) -> DecisionFilter:
    """An empty parameter, as a form sends it, filters nothing."""
    if outcome and outcome not in get_args(Outcome):
        raise InputError(f"outcome: {outcome!r} is not one of {_OUTCOMES}")
    if pod and "/" in pod:
        namespace, pod = _split_pod(pod, namespace)
    start = parse_time(since, "since") if since else None
    end = parse_time(until, "until") if until else None
    if start and end and start > end:
        raise InputError("since: it is later than until")
    return DecisionFilter(namespace or None, pod or None, node or None, outcome or None, start, end)


def check_query(request: Request[Any, Any, Any], *others: str) -> None:
    """A misspelt or repeated filter would otherwise be ignored, and give a wrong answer."""
    known = (*DecisionFilter._fields, *others)
    for name, values in request.query_params.dict().items():
        if name not in known:
            raise InputError(f"{name!r} is not a parameter; there are {', '.join(known)}")
        if len(values) > 1:
            raise InputError(f"{name}: it is given more than once")
        if "\0" in values[0]:
            raise InputError(f"{name}: it holds a NUL character")


def _split_pod(text: str, namespace: str | None) -> tuple[str, str]:
    own_namespace, _, name = text.partition("/")
    if not own_namespace or not name or "/" in name:
        raise InputError(f"pod: {text!r} is not NAME or NAMESPACE/NAME")
    if namespace and namespace != own_namespace:
        raise InputError(f"pod: {text!r} is not in the namespace {namespace!r}")
    return own_namespace, name
