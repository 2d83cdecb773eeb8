"""Conditions and Events wait out a burst of binds, within bounds."""

import asyncio
from functools import partial

import pytest

from berth_binder import giving_way
from berth_binder.giving_way import GivingWay
from tests.rig import async_wait_until


class Burst:
    def __init__(self):
        self.is_on, self.looks, self.done = True, 0, []
        self.writes = GivingWay(2, self.look)

    def look(self):
        self.looks += 1
        return self.is_on

    def add(self, count):
        async def write(number):
            self.done.append(number)

        for number in range(count):
            self.writes.add(partial(write, number))

    async def has_waited(self):
        goal = self.looks + 3
        await async_wait_until(lambda: self.looks > goal)


@pytest.fixture
async def burst():
    burst = Burst()
    running = asyncio.create_task(burst.writes.run())
    yield burst
    running.cancel()
    await asyncio.wait([running])


async def test_every_write_is_made_in_order_once_the_burst_ends(burst):
    burst.add(5)
    await burst.has_waited()
    assert burst.done == []
    burst.is_on = False
    await async_wait_until(lambda: burst.done == [0, 1, 2, 3, 4])


async def test_only_so_many_wait(burst, monkeypatch):
    monkeypatch.setattr(giving_way, "_WAITING_JOBS_MAX", 3)
    burst.add(5)
    await burst.has_waited()
    assert burst.done == [0, 1]


async def test_none_waits_for_ever(burst, monkeypatch):
    monkeypatch.setattr(giving_way, "_WAIT_SECONDS_MAX", 0.05)
    burst.add(5)
    await async_wait_until(lambda: len(burst.done) == 5)
