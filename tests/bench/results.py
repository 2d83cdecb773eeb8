"""The figures of every run, as they are kept in a JSON file, and their medians."""

import math
from statistics import median
from typing import NamedTuple

import msgspec


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values):
        return cls(median(values), min(values), max(values))


class Results(msgspec.Struct):
    nodes: int
    pods: int
    machine: str
    runs: dict[str, list[dict[str, float | dict[str, float]]]] = msgspec.field(default_factory=dict)
    """By measurement."""
    failures: list[str] = msgspec.field(default_factory=list)

    @classmethod
    def load(cls, path):
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def save(self, path):
        """Whole or not at all, since the benchmark may be cut off at any moment."""
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
        draft.replace(path)

    def spread(self, measurement, figure):
        """None if it was not measured."""
        values = [run[figure] for run in self.runs.get(measurement, []) if figure in run]
        return Spread.of(values) if values else None

    def medians(self, measurement, figure):
        """Of a figure that has parts, the largest first."""
        runs = [run[figure] for run in self.runs.get(measurement, [])]
        parts = {name: median(run.get(name, 0) for run in runs) for run in runs for name in run}
        return dict(sorted(parts.items(), key=lambda part: -part[1]))


def percentile(values, percent):
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
