"""Every kind of fault once. `python -m tests.faults --no-reporters` makes the same run."""

import shutil

import pytest

from tests.faults.catalogue import KINDS
from tests.faults.run import run


@pytest.mark.timeout(1800)
async def test_the_five_promises_hold(tmp_path):
    breaches, figures = await run(tmp_path, seed=1, fault_count=len(KINDS), pod_count=500)
    assert breaches == []
    assert figures["gaps"] == figures["stores destroyed"] == 2
    assert figures["decisions read from the log"] >= figures["binds"] / 2 > 200
    shutil.rmtree(tmp_path)
