"""For explanations: what is missing on a node where the search found no devices.

It repeats the search with parts of the demand left out, and as if no device were held. So a
lasting cause, such as a selector that nothing meets, is named before one that may pass.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.plugins.devices.capacity import capacity_taken
from berth.engine.plugins.devices.pools import CounterId, Generation, Offer, Reach
from berth.engine.plugins.devices.search import STEPS_PER_NODE_MAX, Demand, Outcome, search
from berth.engine.plugins.devices.state import Devices, Hold
from berth.engine.state.cluster import Cluster
from berth.model.devices import ClaimSpec, DeviceConstraint, DeviceRequest, ExactRequest
from berth.model.node import Taint
from berth.model.reasons import Cause

# From furthest to nearest.
_NEARNESS = (
    Cause.NO_DEVICES_OF_CLASS,
    Cause.DEVICE_POOL_INCOMPLETE,
    Cause.NO_MATCHING_DEVICE,
    Cause.TOO_FEW_DEVICES,
    Cause.DEVICES_TAINTED,
    Cause.DEVICES_IN_USE,
)
_TRIALS_MAX = 40


class Shortfall(NamedTuple):
    code: Cause
    claim: int
    """Its position in the demand."""
    request: ExactRequest
    """Of a request with alternatives, the one that comes nearest."""
    offers: list[Offer]
    """The devices that match the request. If none does, those of its class."""
    constraint: DeviceConstraint | None = None
    rivals: tuple[ExactRequest, ...] = ()
    """Set if the request could be met, but for these earlier ones of the same pod."""

    @property
    def of_request(self) -> tuple[int, str]:
        return self.claim, self.request.name.partition("/")[0]


class _Unused(Devices):
    """The same devices, with nothing allocated."""

    def counters_used(self, pool: Generation) -> Counter[CounterId]:
        return Counter()


class Shortfalls:
    def __init__(self, demand: Demand, cluster: Cluster) -> None:
        self._demand, self._classes = demand, dict(demand.classes)
        self._devices, self._unused = cluster.index(Devices), _Unused(cluster)
        self._unused.judges_whole_pools = self._devices.judges_whole_pools
        self._requests = [(i, r) for i, claim in enumerate(demand.claims) for r in claim.requests]

    def on(self, reach: Reach) -> list[Shortfall]:
        """Any one of them is enough. Empty if a limit or an error gets in the way."""
        alone = [self._nearest(*each, reach) for each in self._requests]
        if lasting := [each for each in alone if each.code is not Cause.DEVICES_IN_USE]:
            return lasting
        together = self._together(alone, reach) if len(alone) <= _TRIALS_MAX else None
        return [together] if together else []

    def has_match(self, shortfall: Shortfall, reach: Reach) -> bool:
        """Whether another node has a device for the request that failed."""
        found = self._alone(shortfall.claim, shortfall.request, reach)
        return _NEARNESS.index(found.code) > _NEARNESS.index(shortfall.code)

    def _together(self, alone: list[Shortfall], reach: Reach) -> Shortfall | None:
        fits_if_unused = self._is_found(self._demand.claims, reach, self._unused)
        devices = self._devices if fits_if_unused else self._unused
        code = Cause.DEVICES_IN_USE if fits_if_unused else Cause.TOO_FEW_DEVICES
        specs = [ClaimSpec() for _ in self._demand.claims]
        for position, (index, request) in enumerate(self._requests):
            specs[index] = ClaimSpec((*specs[index].requests, request))
            if not self._is_found(tuple(specs), reach, devices):
                is_alone = not position or not self._is_found(
                    (ClaimSpec((request,)),), reach, devices
                )
                rivals = () if is_alone else tuple(each.request for each in alone[:position])
                return alone[position]._replace(code=code, rivals=rivals)
        code = Cause.FREE_DEVICES_SPLIT if fits_if_unused else Cause.DEVICES_SPLIT
        for index, claim in enumerate(self._demand.claims):
            for rule in claim.constraints[:_TRIALS_MAX]:
                specs[index] = replace(claim, constraints=(*specs[index].constraints, rule))
                covered = [e for e in alone if e.claim == index and rule.covers(e.request.name)]
                if covered and not self._is_found(tuple(specs), reach, devices):
                    offers = {offer.id: offer for each in covered for offer in each.offers}
                    rivals = tuple(each.request for each in covered[:-1])
                    return Shortfall(
                        code, index, covered[-1].request, [*offers.values()], rule, rivals
                    )
        return None

    def _is_found(self, claims: tuple[ClaimSpec, ...], reach: Reach, devices: Devices) -> bool:
        return search(self._demand._replace(claims=claims), reach, devices).outcome is Outcome.FOUND

    def _nearest(self, index: int, request: DeviceRequest, reach: Reach) -> Shortfall:
        found = (self._alone(index, exact, reach) for exact in request.alternatives)
        return max(found, key=lambda each: _NEARNESS.index(each.code))

    def _alone(self, index: int, request: ExactRequest, reach: Reach) -> Shortfall:
        """DEVICES_IN_USE stands for a request that the node has the devices for."""
        of_class = self._classes[request.device_class]
        whole = self._devices.judges_whole_pools
        usable = tuple(each for each in reach if not (whole and each.incomplete))
        matching = [
            offer
            for offer in selected_offers(usable, of_class + request.selectors)
            if not (request.capacity or offer.device.shareable)
            or capacity_taken(request, offer.device) is not None
        ]
        needed = request.count or max(len(matching), 1)
        if len(matching) >= needed:
            tolerated = [offer for offer in matching if not untolerated(request, offer)]
            if len(tolerated) < needed:
                return Shortfall(Cause.DEVICES_TAINTED, index, request, matching)
            return Shortfall(Cause.DEVICES_IN_USE, index, request, tolerated)
        left_out = tuple(each for each in reach if each not in usable)
        if offers := selected_offers(left_out, of_class + request.selectors):
            return Shortfall(Cause.DEVICE_POOL_INCOMPLETE, index, request, offers)
        if matching:
            return Shortfall(Cause.TOO_FEW_DEVICES, index, request, matching)
        offers = selected_offers(usable, of_class)
        code = Cause.NO_MATCHING_DEVICE if offers else Cause.NO_DEVICES_OF_CLASS
        return Shortfall(code, index, request, offers)


def selected_offers(reach: Reach, selectors: tuple[str, ...]) -> list[Offer]:
    parts = (part for pool in reach for part in pool.parts)
    found = (each for part in parts for each in part.select(selectors, STEPS_PER_NODE_MAX)[0])
    return [offer for offer, error in found if not error]


def untolerated(request: ExactRequest, offer: Offer) -> list[Taint]:
    return [t for t in offer.taints if not any(each.tolerates(t) for each in request.tolerations)]


def holds_in_the_way(offer: Offer, devices: Devices) -> list[Hold]:
    """On the device itself, or else on other partitions that leave it too little of a counter."""
    if offer.id in devices.holds or not offer.counters:
        return devices.holds.get(offer.id, [])
    used, limits = devices.counters_used(offer.pool), offer.pool.limits
    short = {name for name, amount in offer.counters if used[name] + amount > limits.get(name, 0)}
    others = (each for offers in offer.pool.offers.values() for each in offers)
    rivals = (each for each in others if not short.isdisjoint(dict(each.counters)))
    return [hold for each in rivals for hold in devices.holds.get(each.id, ())]
