"""Notes on why nothing matched."""

from contextlib import suppress

from berth.errors import UnavailableError
from berth_cli.notes import tell
from berth_cli.remote import Remote


def tell_hints(server: str, **filters: object) -> None:
    if any(filters.get(name) for name in ("pod", "since", "until")):
        # The question has been answered, so an api that is too busy for this is no failure.
        with suppress(UnavailableError):
            found = Remote(server).stream("/v1/hints", str, None, **filters)
            tell(hint for hint in found if isinstance(hint, str))
