"""How many pods like one each node has free devices for, at most."""

from collections import Counter

import numpy as np

from berth.engine.plugins.devices.claims import PodClaims, claims_of, needs_of
from berth.engine.plugins.devices.shortfalls import selected_offers
from berth.engine.plugins.devices.state import Devices
from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod


def replicas_served(pod: Pod, cluster: Cluster, among: Mask) -> Numbers:
    """Counts only the plain requests of the pod's own claims, so it may overstate, never under."""
    most, devices = np.full(cluster.table.size, np.inf), cluster.index(Devices)
    claims = claims_of(pod, cluster)
    if not isinstance(claims, PodClaims):
        return most
    own = [claim for claim in claims.unallocated if claim.controller_uid == pod.uid]
    for need in needs_of(pod, own, cluster, among):
        classes, wanted = dict(need.demand.classes), Counter[tuple[str, ...]]()
        for request in (each for claim in need.demand.claims for each in claim.requests):
            exact, *others = request.alternatives
            if exact.count and not (others or exact.admin_access):
                wanted[classes[exact.device_class] + exact.selectors] += exact.count
        rows, wanted_rows = devices.rows(), np.flatnonzero(need.nodes)
        devices.fill(rows, wanted_rows)
        for selectors, count in wanted.items():
            for row in wanted_rows.tolist():
                offers = selected_offers(rows.reach[row], selectors)
                if offers and not any(offer.device.shareable for offer in offers):
                    free = sum(offer.id not in devices.holds for offer in offers)
                    most[row] = min(most.item(row), free // count)
    return most
