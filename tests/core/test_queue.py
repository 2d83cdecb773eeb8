"""The queue, on a clock that the test turns."""

import pytest

from berth.config import load_config
from berth.engine.state.changes import ANY_CHANGE, Change
from berth.scheduling.queue import Queue


@pytest.fixture
def queue():
    return Queue(load_config(None))


def drain(queue, now):
    return list(iter(lambda: queue.pop(now, lambda _: False), None))


def reject(queue, uid, now, priority=0, wakes_on=Change.POD_REMOVED):
    queue.activate(uid, priority, "default")
    assert queue.pop(now, lambda _: False) == uid
    queue.rejected(uid, wakes_on, now)


def test_higher_priority_goes_first_then_earlier_arrival(queue):
    for uid, priority in {"first": 0, "urgent": 9, "gone": 9, "second": 0}.items():
        queue.activate(uid, priority, "default")
    queue.activate("first", 0, "default")
    queue.discard("gone")
    assert drain(queue, 0) == ["urgent", "first", "second"]


def test_a_waiting_pod_wakes_only_on_a_change_that_could_help(queue):
    reject(queue, "p", 0)
    queue.wake(Change.NODE_LABELS)
    assert drain(queue, 100) == []
    queue.wake(Change.POD_REMOVED | Change.POD_PLACED)
    assert drain(queue, 100) == ["p"]


def test_a_hint_holds_back_no_pod_that_an_unknown_filter_refused(queue):
    reject(queue, "known", 0, wakes_on=Change.NODE_ADDED)
    reject(queue, "unknown", 0, wakes_on=ANY_CHANGE)
    queue.wake(Change.NODE_ADDED, may_help=lambda _: False)
    assert drain(queue, 100) == ["unknown"]


def test_a_pod_is_tried_again_after_the_longest_wait(queue):
    reject(queue, "p", 0)
    queue.wake_overdue(299)
    assert drain(queue, 299) == []
    queue.wake_overdue(300)
    assert drain(queue, 300) == ["p"]


def test_a_woken_pod_goes_early_ahead_of_lower_priorities_only(queue):
    reject(queue, "low", 10)
    reject(queue, "high", 10, priority=9)
    queue.wake(Change.POD_REMOVED)
    queue.activate("new", 0, "default")
    assert drain(queue, 10.1) == ["high", "new", "low"]


def test_early_tries_are_rationed(queue):
    for number in range(500):
        reject(queue, str(number), 10)
    queue.wake(Change.POD_REMOVED)
    early = []
    while uid := queue.pop(10.5, lambda _: False):
        early.append(uid)
        queue.rejected(uid, Change.POD_REMOVED, 10.5)
        queue.account(uid, 0.002, 10.5, searched=False)
    assert 100 <= len(early) <= 101
    assert 10.5 < queue.next_due() < 10.53
    assert len(early + drain(queue, 11)) == 500


def test_errors_wait_out_a_backoff_that_doubles_up_to_its_bound(queue):
    now, waits = 0, []
    for _ in range(6):
        queue.back_off("p", 0, now, "default")
        waits.append(queue.next_due() - now)
        now = queue.next_due()
        assert (drain(queue, now - 0.01), drain(queue, now)) == ([], ["p"])
    assert waits == [1, 2, 4, 8, 10, 10]
