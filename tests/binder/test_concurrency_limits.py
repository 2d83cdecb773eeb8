"""No namespace can take every slot."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from berth_binder import sender
from berth_binder.fair_semaphore import FairSemaphore
from tests.rig import async_wait_until


class Requests:
    def __init__(self, slots):
        self.slots, self.held, self.tasks = slots, Counter(), []

    async def start(self, namespace, count):
        async def hold():
            await self.slots.acquire(namespace)
            self.held[namespace] += 1

        self.tasks += [asyncio.create_task(hold()) for _ in range(count)]
        await asyncio.sleep(0)

    async def finish(self, namespace):
        self.held[namespace] -= 1
        self.slots.release(namespace)
        await asyncio.sleep(0)


async def test_a_stuck_namespace_leaves_another_its_whole_limit():
    requests = Requests(FairSemaphore(64))
    await requests.start("stuck", 1000)
    await requests.start("well", 1000)
    assert requests.held == {"stuck": 64, "well": 64}


async def test_many_stuck_namespaces_leave_a_slot_and_the_total_is_bounded():
    requests = Requests(FairSemaphore(64))
    for number in range(50):
        await requests.start(f"stuck{number}", 70)
    await requests.start("well", 1)
    assert requests.held["well"] == 1
    for number in range(50):
        await requests.start(f"more{number}", 1)
    assert requests.held.total() == 256
    await requests.finish("stuck0")
    assert (requests.held["stuck0"], requests.held.total()) == (63, 256)


async def test_a_cancelled_request_loses_no_slot():
    requests = Requests(FairSemaphore(4, lambda _: 1))
    await requests.start("a", 4)
    requests.tasks[1].cancel()
    requests.slots.release("a")
    requests.tasks[2].cancel()  # It has been granted the slot, and has not yet woken.
    await requests.tasks[3]
    assert not requests.slots.has_waiters("a")


@pytest.mark.parametrize(("seconds", "limit"), [(0, 64), (3, 32)])
async def test_slow_writes_lower_the_limit_until_one_is_quick(stand_in, seconds, limit):
    async def answer_all_and_expect(total):
        held, stand_in.replies["POST binding"] = stand_in.replies["POST binding"], asyncio.Future()
        held.set_result((201, ""))
        await async_wait_until(lambda: len(stand_in.sent("POST binding")) >= total)
        assert len(stand_in.sent("POST binding")) == total

    stand_in.replies["POST binding"] = asyncio.Future()
    for number in range(200):
        stand_in.decide(f"p{number}", "0", outcome="scheduled", node="n")
    await async_wait_until(lambda: len(stand_in.sent("POST binding")) == 64)
    stand_in.elapsed_s += seconds
    await answer_all_and_expect(64 + limit)
    await answer_all_and_expect(64 + limit + 64)


async def test_a_binding_still_in_flight_lowers_its_namespaces_other_limits(stand_in):
    stand_in.replies = {"POST binding": asyncio.Future(), "POST events": asyncio.Future()}
    stand_in.decide("p")
    await async_wait_until(lambda: stand_in.sent("POST binding"))
    stand_in.elapsed_s += 3
    for namespace in ("default", "well"):
        for number in range(20):
            stand_in.decide(f"{namespace}{number}", "9", namespace)
    await async_wait_until(lambda: len(stand_in.conditions()) == 40)
    sent = Counter(body["regarding"]["namespace"] for body in stand_in.sent("POST events"))
    assert sent == {"default": 8, "well": 20}


async def test_events_but_not_conditions_give_way_to_a_burst_in_other_namespaces(
    stand_in, monkeypatch
):
    monkeypatch.setattr(sender, "time", SimpleNamespace(monotonic=lambda: stand_in.elapsed_s))
    held = stand_in.replies["POST binding"] = asyncio.Future()
    for number in range(400):
        stand_in.decide(f"p{number}", "0", f"team-{number}", outcome="scheduled", node="n")
    await async_wait_until(lambda: len(stand_in.sent("POST binding")) == 256)
    held.set_result((201, ""))
    await async_wait_until(lambda: len(stand_in.sent("POST binding")) == 400)
    stand_in.decide("waits", "9", "quiet")
    await async_wait_until(stand_in.conditions)
    assert not stand_in.sent("POST events")
    stand_in.elapsed_s += 1
    await async_wait_until(lambda: len(stand_in.sent("POST events")) == 401)
