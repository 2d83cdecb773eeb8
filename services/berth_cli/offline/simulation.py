"""Places pending pods with the live scheduler's engine and no servers."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

from msgspec.structs import replace

from berth.config import installed_plugins
from berth.engine.engine import Engine
from berth.events.ledger import Ledger
from berth.events.types import LOG_START, Changed, Configured
from berth.model.config import Config
from berth.model.decision import Decision
from berth.model.extender import ExtenderCall, ExtenderReply
from berth.model.kinds import AnyObject
from berth.model.pod import Pod
from berth.model.topology import NodeResourceTopology
from berth.model.usage import FUTURE_TOLERANCE_SECONDS, NodeMetric

Ask = Callable[[Ledger, Pod, ExtenderCall], ExtenderReply]

_STANDARD_SCHEDULERS = ("default-scheduler", "berth")
_TOLERANCE = timedelta(seconds=FUTURE_TOLERANCE_SECONDS)


class Simulation:
    def __init__(
        self, config: Config, objects: Iterable[AnyObject], now: datetime | None = None
    ) -> None:
        """Without `now`, the clock is the newest report's time, or else the real one."""
        self._profiles = [profile.name for profile in config.profiles]
        self._engine = Engine(registry=installed_plugins())
        self._engine.apply(Configured(LOG_START, config))
        pending, times = [], []
        self.reported_later: list[str] = []
        """The nodes whose usage reports were left out, being from after `now`."""
        for item in objects:
            if isinstance(item, NodeMetric | NodeResourceTopology) and item.time:
                if now and isinstance(item, NodeMetric) and item.time - now > _TOLERANCE:
                    self.reported_later.append(item.name)
                    continue
                times.append(item.time)
            self._engine.apply(Changed(item))
            if isinstance(item, Pod) and item.awaits_node:
                pending.append(item)
        self.now = now or max(times, default=datetime.now(UTC))
        self.notes: dict[str, None] = {}
        """The notes of the decisions so far, as an ordered set."""
        self.pending = sorted(pending, key=lambda pod: -pod.priority)
        """By priority, then in the order given."""
        self.node_count = len(self._engine.ledger.nodes)
        self.placed_count = 0
        self.assumed: dict[str, str] = {}
        """By pod UID: what a placement takes for granted."""
        self.preemptions: list[Decision] = []

    def decide(
        self, *, each: bool, top: int | None, ask: Ask | None, volumes_assumed: Collection[str] = ()
    ) -> Iterator[Decision]:
        """With `each`, a placed pod takes no room from those after it. `ask` calls an extender."""
        for decision in self._decisions(top, ask):
            pod, profile = self._engine.ledger.pods[decision.pod.uid], decision.profile
            self.placed_count += decision.node is not None
            self.notes.update(dict.fromkeys(decision.notes))
            if decision.victims:
                self.preemptions.append(decision)
            if not each:
                self._engine.apply(self._engine.event(decision, LOG_START))
            assumed = ["its volumes are available"] * (pod.uid in volumes_assumed)
            if pod.scheduler not in (profile, *_STANDARD_SCHEDULERS):
                assumed.append(f"the scheduler {pod.scheduler} runs, and decides as Berth does")
            if assumed and decision.node:
                self.assumed[pod.uid] = f"assuming that {', and that '.join(assumed)}"
                decision = replace(decision, notes=(*decision.notes, self.assumed[pod.uid]))
            yield decision

    def _decisions(self, top: int | None, ask: Ask | None) -> Iterator[Decision]:
        """A gang is decided when its first member's turn comes."""
        engine, ids, decided = self._engine, (f"simulated-{n}" for n in count(1)), set[str]()
        tried_gangs = set[str]()
        for pod in self.pending:
            profile = pod.scheduler if pod.scheduler in self._profiles else self._profiles[0]
            asking = partial(ask, engine.ledger, pod) if ask else None
            gang = None if pod.uid in decided else engine.unmet_gang(pod, profile)
            if gang and gang.key not in tried_gangs:
                tried_gangs.add(gang.key)
                next_id = partial(next, ids)
                made, _ = engine.decide_gang(gang, next_id, self.now, profile, top, asking)
                decided.update(each.pod.uid for each in made)
                yield from made
            if pod.uid not in decided:
                yield engine.decide(pod, next(ids), self.now, profile, top, asking).decision
