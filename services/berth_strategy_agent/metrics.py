"""The agent's metrics, read when scraped."""

from collections.abc import Callable, Iterable

import msgspec
from opentelemetry.metrics import CallbackOptions, Observation

from berth.runtime.telemetry import gauge, meter
from berth_strategy_agent.agent import Agent
from berth_strategy_agent.bodies import Counters


def publish(agent: Agent, reported: Callable[[], Counters | None]) -> None:
    def lookups(_: CallbackOptions) -> Iterable[Observation]:
        stats = agent.cache.stats()
        yield Observation(stats.hits, {"result": "hit"})
        yield Observation(stats.misses, {"result": "miss"})

    def strategies(_: CallbackOptions) -> Iterable[Observation]:
        yield Observation(len(agent.strategies.cluster), {"source": "cluster"})
        yield Observation(len(agent.strategies.local), {"source": "node"})

    def gthulhu(_: CallbackOptions) -> Iterable[Observation]:
        if counters := reported():
            for name, count in msgspec.structs.asdict(counters).items():
                yield Observation(count, {"counter": name})

    meter.create_observable_counter(
        "berth_strategy_cache_lookups", [lookups], description="Polls, by how the cache fared."
    )
    meter.create_observable_gauge(
        "berth_strategies", [strategies], description="Strategies in force."
    )
    meter.create_observable_gauge(
        "berth_gthulhu_reported", [gthulhu], description="The counters that Gthulhu last posted."
    )
    gauge(
        "berth_strategy_cache_valid",
        "1 while a poll could be answered from the cache.",
        lambda: int(agent.cache.usable),
    )
    gauge(
        "berth_strategy_config_map_invalid",
        "1 while the ConfigMap is being ignored.",
        lambda: int(agent.strategies.fault is not None),
    )
