"""Tries a whole gang on the engine, for a diagnosis or to prove advice. Nothing is left changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace as with_fields
from typing import NamedTuple, cast

from msgspec.structs import asdict, replace

from berth.engine.gangs.deciding import GangPlacer, GangResult
from berth.engine.gangs.domains import domain_text
from berth.engine.gangs.gang import Gang
from berth.events.types import Changed
from berth.explain.context import PodContext
from berth.model.gang import GroupObject
from berth.model.pod import Pod


class Then(NamedTuple):
    """What becomes of the gang once advice is followed."""

    clause: str
    """Such as ", and rack r7 holds all 16". It can follow the instruction."""
    node: str | None
    """That of the member which was asked about, or else of the first. None if it does not start."""


class GangTrials:
    def __init__(self, context: PodContext) -> None:
        self.context, self.engine = context, context.engine

    def gang(self) -> Gang:
        return Gang(self.engine.cluster, self.engine.ledger.pods[self.context.pod.uid])

    def decide(self) -> tuple[GangPlacer, GangResult]:
        """The extenders' replies are those that each member's last decision recorded."""
        self.engine.cluster.now, standing = self.context.now, self.engine.ledger.standing
        placer = GangPlacer(self.gang(), self.context.pipeline, top=1)
        last = (standing[pod.uid] for pod in placer.waiting if pod.uid in standing)
        placer.replies = {d.pod.uid: [*d.extender_replies] for d in last if d.extender_replies}
        return placer, placer.decide(preempt=False)

    def then(self, result: GangResult | None = None) -> Then:
        result = result or self.decide()[1]
        if result.code:
            return Then(f". That alone is not enough: {result.text}", None)
        asked, count = self.context.pod.uid, len(result.placed)
        row = next((e.row for e in result.placed if e.pod.uid == asked), result.placed[0].row)
        is_all = count == len(self.gang().waiting())
        members = "it" if count == 1 else "both" if count == 2 and is_all else f"{count:,}"
        members = f"all {members}" if is_all and count > 2 else members
        if result.domain:
            clause = f", and {domain_text(result.domain)} holds {members}"
        else:
            clause = f", and {members} would fit"
        return Then(clause, self.context.table.names[row])

    def with_edit(self, changed: Pod) -> Then:
        """Makes the same change in each waiting member that has what this one had."""
        old = asdict(self.engine.ledger.pods[changed.uid])
        edits = {name: new for name, new in asdict(changed).items() if new != old[name]}
        with self.engine.cluster.transaction():
            for pod in self.gang().waiting() if edits else ():
                own = {name: new for name, new in edits.items() if getattr(pod, name) == old[name]}
                self.engine.apply(Changed(replace(pod, **own)))
            return self.then()

    def with_topology(self, label: str) -> Then:
        gang = self.gang()
        with self.engine.cluster.transaction():
            if gang.group and gang.group.topology_required:
                group = cast(GroupObject, replace(gang.group, topology_required=label))
                self.engine.apply(Changed(group))
            for pod in [*gang.members.pods.values()]:
                if pod.gang and pod.gang.topology_required:
                    own = replace(pod.gang, topology_required=label)
                    self.engine.apply(Changed(replace(pod, gang=own)))
            return self.then()

    @contextmanager
    def beside_those_that_fit(self, placer: GangPlacer, result: GangResult) -> Iterator[PodContext]:
        """The context of the first member that does not fit. Without one, that of the asked pod."""
        with self.engine.cluster.transaction() as transaction:
            placer.drop_nominations()
            if result.left_out is None:
                yield self.context
                return
            for each in result.placed:
                placer.trial.take(transaction, each)
            pod = placer.trial.confined(result.left_out, result.domain)
            last = self.engine.ledger.standing.get(pod.uid)
            yield with_fields(self.context, pod=pod, recorded=last)
