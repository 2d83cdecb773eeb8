"""The agent's metrics, read when scraped."""

from collections.abc import Callable, Iterable

import msgspec
from opentelemetry.metrics import CallbackOptions, Observation

from berth.runtime.telemetry import meter
from berth_strategy_agent.agent import Agent
from berth_strategy_agent.bodies import Counters


def publish(agent: Agent, reported: Callable[[], Counters | None]) -> None:
    def lookups(_: CallbackOptions) -> Iterable[Observation]:
        stats = agent.cache.stats()
        yield Observation(stats.hits, {"result": "hit"})
        yield Observation(stats.misses, {"result": "miss"})

    def usable(_: CallbackOptions) -> Iterable[Observation]:
        yield Observation(int(agent.cache.usable))

    def strategies(_: CallbackOptions) -> Iterable[Observation]:
        yield Observation(len(agent.strategies.cluster), {"source": "cluster"})
        yield Observation(len(agent.strategies.local), {"source": "node"})

    def invalid(_: CallbackOptions) -> Iterable[Observation]:
        yield Observation(int(agent.strategies.fault is not None))

    def gthulhu(_: CallbackOptions) -> Iterable[Observation]:
        if counters := reported():
            for name, count in msgspec.structs.asdict(counters).items():
                yield Observation(count, {"counter": name})

    meter.create_observable_counter(
        "berth_strategy_cache_lookups", [lookups], description="Polls, by how the cache fared."
    )
    for name, observe, description in (
        ("berth_strategy_cache_valid", usable, "1 while a poll could be answered from the cache."),
        ("berth_strategies", strategies, "Strategies in force."),
        ("berth_strategy_config_map_invalid", invalid, "1 while the ConfigMap is being ignored."),
        ("berth_gthulhu_reported", gthulhu, "The counters that Gthulhu last posted."),
    ):
        meter.create_observable_gauge(name, [observe], description=description)
