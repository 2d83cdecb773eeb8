"""What the user should know about how their files were read."""

_SUBJECTS_SHOWN_MAX = 12


class Notes:
    """One line a topic, however many objects it is about."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, topic: str, subject: str) -> None:
        self._subjects.setdefault(topic, {})[subject] = None

    def lines(self) -> tuple[str, ...]:
        return tuple(f"{topic}: {_listed(list(about))}" for topic, about in self._subjects.items())


def _listed(subjects: list[str]) -> str:
    hidden = len(subjects) - _SUBJECTS_SHOWN_MAX
    return ", ".join(subjects[:_SUBJECTS_SHOWN_MAX]) + (f" and {hidden} more" if hidden > 0 else "")
