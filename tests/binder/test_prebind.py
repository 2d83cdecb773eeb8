"""Any type of reservation is written, and ready, before the Binding. The API server is a stand-in.

The step here is for a made-up type, so these also show that a new type needs only its step.
"""

from typing import get_args

import pytest
from msgspec import Struct

from berth.events.types import LOG_START, BindFinished, Changed, Removed
from berth.model.decision import Decision, GangAttempt, Reservation
from berth.model.storage import StorageClass
from berth_binder.prebind import STEPS
from berth_binder.prebind.step import PreBindError, Step
from berth_binder.sender import WriteKind
from tests.rig import async_wait_until


class Seat(Struct, frozen=True):
    """Ready once the log has a StorageClass of its name whose provisioner is "ready"."""

    name: str


class Seating(Step):
    write_kind = WriteKind("seat", 1, 1)
    failure_prefix = "seating: "

    async def write(self, decision, seat):
        self.calls.append(f"write {seat.name}")
        if seat.name == self.refused:
            raise PreBindError("refused")

    def is_ready(self, decision, seat):
        return self._state(seat) == "ready"

    async def check_not_undone(self, decision, seat):
        self.calls.append(f"check {seat.name}")
        if self._state(seat) == "undone":
            raise PreBindError("undone")

    async def unreserve(self, decision, seat):
        self.calls.append(f"unreserve {seat.name}")

    def timeout_seconds(self, decision):
        return self.seconds

    def watched(self, decision, seat):
        return [("StorageClass", seat.name)]

    def _state(self, seat):
        found = self._ledger.objects["StorageClass"].get(seat.name)
        return found and found.provisioner


def seat_is(name, state):
    return Changed(StorageClass(name, provisioner=state))


@pytest.fixture
async def seating(stand_in, monkeypatch):
    step = type("Seating", (Seating,), {"calls": [], "refused": None, "seconds": 3600})
    monkeypatch.setitem(STEPS, Seat, step)
    monkeypatch.setattr(Decision, "reservations", (Seat("a"), Seat("b")))
    await restart(stand_in)
    return step


async def restart(stand_in):
    await stand_in.stop()
    stand_in.start()


async def written(stand_in, seating):
    decision = stand_in.decide("p")
    await async_wait_until(lambda: seating.calls == ["write a", "write b"])
    return decision


async def failure_of(stand_in, seating, decision):
    result = await stand_in.first(BindFinished, decision)
    assert (result.result, seating.calls[-2:]) == ("failed", ["unreserve a", "unreserve b"])
    return result.message


def test_every_type_of_reservation_has_a_step():
    assert set(STEPS) == set(get_args(Reservation) or [Reservation])


async def test_the_binding_waits_until_every_reservation_is_ready(stand_in, seating):
    decision = await written(stand_in, seating)
    stand_in.log(seat_is("a", "ready"))
    await async_wait_until(lambda: "check b" in seating.calls)
    assert stand_in.sent("POST binding") == []
    stand_in.log(seat_is("b", "ready"))
    assert (await stand_in.first(BindFinished, decision)).result == "bound"
    assert seating.calls == ["write a", "write b", "check b"]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (seat_is("b", "undone"), "undone"),
        (Removed("Node", "n"), 'failed to get node "n": node "n" not found'),
        (Removed("Pod", "p"), 'pod does not exist any more: pod "p" not found'),
    ],
)
async def test_a_wait_that_cannot_succeed_fails(stand_in, seating, event, message):
    decision = await written(stand_in, seating)
    stand_in.log(event)
    assert await failure_of(stand_in, seating, decision) == f"seating: {message}"
    assert stand_in.sent("POST binding") == []


@pytest.mark.parametrize(
    ("setting", "message"),
    [(("refused", "a"), "refused"), (("seconds", 0), "context deadline exceeded")],
)
async def test_a_refused_write_or_a_time_out_fails(stand_in, seating, setting, message):
    setattr(seating, *setting)
    assert await failure_of(stand_in, seating, stand_in.decide("p")) == f"seating: {message}"
    assert stand_in.sent("POST binding") == []


async def test_a_refused_binding_unreserves(stand_in, seating):
    stand_in.replies["POST binding"] = (403, "no")
    stand_in.log(seat_is("a", "ready"), seat_is("b", "ready"))
    assert await failure_of(stand_in, seating, stand_in.decide("p")) == "Binding rejected: no"


async def test_nothing_is_written_for_a_binding_already_withdrawn(stand_in, seating):
    stand_in.log(Removed("Node", "n"))
    message = await failure_of(stand_in, seating, stand_in.decide("p"))
    assert (message, "write a" in seating.calls) == ("Binding withdrawn: node n is gone", False)


async def test_a_pod_that_an_earlier_binder_bound_keeps_its_reservations(stand_in, seating):
    decision = await written(stand_in, seating)
    stand_in.stored["p"]["spec"] = {"nodeName": "n"}
    seating.refused = "a"
    await restart(stand_in)
    assert (await stand_in.first(BindFinished, decision)).result == "bound"
    assert seating.calls == ["write a", "write b", "write a"]


@pytest.fixture
def gang(stand_in, seating, monkeypatch):
    """The decisions of a needed member and a spare one. Each waits for a seat of its own name."""
    monkeypatch.setattr(Decision, "reservations", property(lambda it: (Seat(it.pod.name),)))
    attempts = {
        name: GangAttempt("attempt", "g", 1, members=2, counted=0, fit=2, spare=name == "spare")
        for name in ("needed", "spare")
    }
    return [stand_in.decision(name, gang=attempt) for name, attempt in attempts.items()]


def log_together(stand_in, decisions):
    stand_in.log(*(stand_in.engine.event(each, LOG_START) for each in decisions))


@pytest.mark.parametrize(("state", "result"), [("ready", "bound"), ("undone", "failed")])
async def test_a_gang_does_not_wait_for_a_spare_member(stand_in, gang, state, result):
    needed, spare = gang
    stand_in.log(seat_is("needed", "ready"))
    log_together(stand_in, gang)
    assert (await stand_in.first(BindFinished, needed)).result == "bound"
    assert len(stand_in.sent("POST binding")) == 1
    stand_in.log(seat_is("spare", state))
    assert (await stand_in.first(BindFinished, spare)).result == result


async def test_a_spare_member_is_withdrawn_with_its_gang(stand_in, seating, gang):
    stand_in.log(seat_is("spare", "ready"))
    log_together(stand_in, gang[::-1])
    await async_wait_until(lambda: "write needed" in seating.calls)
    stand_in.log(seat_is("needed", "undone"))
    assert [(await stand_in.first(BindFinished, each)).result for each in gang] == ["failed"] * 2
    assert not stand_in.sent("POST binding")
