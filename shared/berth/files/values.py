"""The rules for plain values that YAML and JSON share."""

from collections.abc import Iterable
from typing import Any

# Kubernetes reads a label with no value, as in `node-role.kubernetes.io/worker:`, as "".
_LABEL_MAPS = ("labels", "nodeSelector", "matchLabels")

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "no", "n", "off"), False),
}


class RepeatedKeyError(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key!r} is given twice, with different values")
        self.key = key


class _Mapping(dict[str, Any]):
    """A mapping that remembers its nulls, which only its parent's key gives a meaning."""

    null_keys: list[str]


def mapping_of(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    null_keys = []
    for key, value in pairs:
        if value is None:
            null_keys.append(key)
            continue
        if key in _LABEL_MAPS and isinstance(value, _Mapping):
            value = dict.fromkeys(value.null_keys, "") | value
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise RepeatedKeyError(key)
    if not null_keys:
        return mapping
    with_nulls = _Mapping(mapping)
    with_nulls.null_keys = null_keys
    return with_nulls


def as_boolean(value: object) -> object:
    """A boolean if the value spells one in YAML 1.1, which Kubernetes reads; else unchanged."""
    return _BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value
