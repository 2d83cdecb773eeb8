"""Every kind of fault in Berth's parts once, and one tenant. No time is judged."""

import shutil

import pytest

from tests.faults.catalogue import KINDS
from tests.faults.run import run
from tests.faults.tenants import TENANTS

pytestmark = pytest.mark.server

# tests/e2e has the webhooks, whose thousand pods take long.
SOME_TENANTS = ("stuck-victims",)


@pytest.mark.timeout(1800)
async def test_the_seven_promises_hold(tmp_path):
    kinds = [kind for kind in KINDS if kind not in TENANTS or kind in SOME_TENANTS]
    breaches, figures, tenants = await run(
        tmp_path, seed=1, fault_count=len(kinds), pod_count=500, kinds=kinds, timed=False
    )
    assert breaches == []
    assert figures["gaps"] == figures["stores destroyed"] == 2
    assert figures["decisions read from the log"] >= figures["binds"] / 2 > 200
    assert figures["binds with a device"] > 15, "each device should have had more than one pod"
    assert figures["binds of gang members"] >= figures["gangs placed"] > 5
    assert tuple(tenants) == SOME_TENANTS
    assert all(tenant.plain_pods >= 2 for tenant in tenants.values())
    shutil.rmtree(tmp_path)
