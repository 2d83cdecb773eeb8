"""How the core's time is shared. The engine is real, and the clock runs by what each try costs."""

from collections import Counter, deque

import pytest

from berth.events.types import LOG_START, BindFinished, Changed, Removed
from berth.scheduling.scheduler import Scheduler
from berth_scheduling_core.leader import DecisionIds
from tests.builders import NOW, engine_with, node, pod, read

ROOMY = {"pods": "99999"}
TRY_SECONDS, SEARCH_SECONDS = 0.001, 1


class Core:
    """The leader's loop. A pod named heavy-* takes 300 times as long to judge as another."""

    def __init__(self, *manifests):
        self.scheduler = Scheduler(engine_with(*manifests), DecisionIds())
        self.now = 0.0
        self.placed_at, self.nominated_at, self.seconds_by_namespace = {}, {}, Counter()
        self.unbound = deque()
        self._searches, real = [], self.scheduler.conclude

        def conclude(pod, attempt, *rest):
            self._searches += [pod] * attempt.searched
            return real(pod, attempt, *rest)

        self.scheduler.conclude = conclude

    def create(self, *manifests):
        for manifest in manifests:
            self.scheduler.fold(Changed(read(manifest)), self.now)

    def end(self, uid):
        self.scheduler.fold(Removed("Pod", uid), self.now)

    def answer(self, count, result="bound"):
        for _ in range(min(count, len(self.unbound))):
            decision = self.unbound.popleft()
            self.scheduler.fold(BindFinished(decision.id, decision.pod.uid, NOW, result), self.now)

    def run(self, seconds):
        until = self.now + seconds
        while self.now < until:
            if uid := self.scheduler.next_pod(self.now):
                self._try(uid)
            else:
                self.now = min(self.scheduler.queue.next_due() or until, until)

    def churn(self, seconds):
        """A pod ends every second, which wakes every pod that lacks room."""
        for _ in range(seconds):
            self.create(pod("job", nodeName="n"))
            self.end("job")
            self.run(1)

    def _try(self, uid):
        decided = self.scheduler.try_pod(uid, LOG_START, self.now)
        seconds = TRY_SECONDS * (300 if uid.startswith("heavy") else 1)
        seconds += SEARCH_SECONDS * bool(self._searches and self._searches.pop())
        self.now += seconds
        self.scheduler.account(uid, seconds, self.now)
        self.seconds_by_namespace[self.scheduler.engine.ledger.pods[uid].namespace] += seconds
        for decision in (each.decision for each in decided):
            if decision.node:
                self.placed_at[uid] = self.now
                self.unbound.append(decision)
            elif decision.nominated:
                self.nominated_at[uid] = self.now

    def wait_of(self, manifest, limit=10):
        began, uid = self.now, manifest["metadata"]["name"]
        self.create(manifest)
        self.churn(limit)
        return (self.placed_at | self.nominated_at).get(uid, float("inf")) - began


def cluster():
    """7 CPUs are free. Evicting `low` would free one more, and no more."""
    return node("n", "10", extra=ROOMY), *(
        pod("low", "1", nodeName="n"),
        pod("top", "2", nodeName="n", priority=10**6),
    )


def many(count, name, cpu=None, **spec):
    return [pod(f"{name}-{number}", cpu, **spec) for number in range(count)]


FLOODS = {
    "search for victims in vain": many(60, "wide", "9", priority=99, namespace="tenant"),
    "are slow to judge and never fit": many(60, "heavy", "99", priority=99, namespace="tenant"),
    "are slow to judge and fit": many(200, "heavy", priority=99, namespace="tenant"),
}


@pytest.mark.parametrize("flood", FLOODS)
@pytest.mark.parametrize("after_seconds", [0, 120])
def test_a_plain_pod_is_placed_soon_behind_high_priority_pods_that(flood, after_seconds):
    core = Core(*cluster(), *FLOODS[flood])
    core.churn(after_seconds)
    assert core.wait_of(pod("plain", namespace="other")) < 3


@pytest.mark.parametrize("after_seconds", [0, 120])
def test_searches_in_vain_do_not_hold_up_a_plain_pod_of_their_own_namespace(after_seconds):
    core = Core(*cluster(), *FLOODS["search for victims in vain"])
    core.churn(after_seconds)
    assert core.wait_of(pod("plain", namespace="tenant")) < 2


@pytest.mark.parametrize("after_seconds", [0, 120])
def test_searches_in_vain_do_not_starve_another_namespaces_preemptor(after_seconds):
    core = Core(*cluster(), *FLOODS["search for victims in vain"])
    core.churn(after_seconds)
    assert core.wait_of(pod("preemptor", "8", priority=5, namespace="other")) < 6


@pytest.mark.parametrize(("namespace_count", "share"), [(1, 0.3), (20, 0.6)])
def test_pods_that_keep_searching_in_vain_get_a_bounded_share_and_each_its_turn(
    namespace_count, share
):
    pods = [
        pod(f"p{n}", "9", priority=n + 1, namespace=f"t{n % namespace_count}") for n in range(20)
    ]
    core = Core(*cluster(), *pods)
    core.churn(60)
    before, began = core.seconds_by_namespace.total(), core.now
    core.churn(100)
    assert 0.2 < (core.seconds_by_namespace.total() - before) / (core.now - began) < share

    core.create(pod("top", "1", nodeName="n", priority=10**6))
    for higher in pods[1:]:
        core.create({**higher, "spec": pod("", "9500m", priority=50)["spec"]})
    core.churn(90)
    assert "p0" in core.nominated_at, "the lowest priority has had its search too"


@pytest.mark.parametrize("policy", ["Never", "PreemptLowerPriority"])
@pytest.mark.parametrize("namespace", ["tenant", "other"])
def test_freed_room_goes_to_the_higher_priority_however_many_others_keep_failing(namespace, policy):
    high = pod("high", "7", priority=5, namespace=namespace, preemptionPolicy=policy)
    core = Core(*cluster(), pod("blocker", "6", nodeName="n", priority=10**6))
    core.create(*FLOODS["search for victims in vain"], high, pod("waiting", "7", namespace="third"))
    core.churn(100)
    core.end("blocker")
    core.create(pod("newcomer", "7", namespace="third"))
    core.churn(15)
    assert list(core.placed_at) == ["high"]


@pytest.mark.parametrize("namespaces", [["other"], ["a", "b", "c"]])
def test_lower_priorities_that_use_up_the_shares_do_not_cost_a_higher_one_its_room(namespaces):
    core = Core(*cluster(), pod("blocker", "6", nodeName="n", priority=10**6))
    for namespace in namespaces:
        core.create(*many(10, f"heavy-{namespace}", "9", namespace=namespace))
    core.create(pod("high", "7", priority=5, namespace="other", preemptionPolicy="Never"))
    core.churn(60)
    core.end("blocker")
    core.create(pod("newcomer", "7", namespace="third"))
    core.churn(15)
    assert list(core.placed_at) == ["high"]


def test_pods_that_are_too_large_for_every_node_are_not_retried_when_others_end():
    core = Core(*cluster(), *many(300, "large", "11"))
    core.churn(60)
    assert core.seconds_by_namespace.total() == pytest.approx(300 * TRY_SECONDS)
    core.create(node("n", "14", extra=ROOMY))
    core.run(1)
    assert list(core.placed_at) == ["large-0"]


def test_no_search_begins_before_a_new_pods_decision_has_had_time_to_be_logged():
    core = Core(*cluster(), *FLOODS["search for victims in vain"])
    core.churn(5)
    core.create(pod("plain", namespace="other"))
    before = core.seconds_by_namespace["tenant"]
    core.run(0.1)
    assert "plain" in core.placed_at
    assert core.seconds_by_namespace["tenant"] - before < SEARCH_SECONDS
    core.run(0.1)
    assert core.seconds_by_namespace["tenant"] - before >= SEARCH_SECONDS


def test_a_namespace_whose_bindings_hang_stops_no_other():
    core = Core(*cluster(), *many(1051, "stuck", priority=99, namespace="tenant"))
    core.run(2)
    assert len(core.placed_at) == 1000
    core.unbound.clear()
    core.create(*many(500, "plain", namespace="other"))
    for _ in range(10):
        core.run(0.1)
        core.answer(64)
    assert len(core.placed_at) == 1500


def test_a_slow_binder_lets_few_pods_of_lower_priority_ahead_but_starves_none():
    core = Core(*cluster(), *many(3000, "high", priority=9, namespace="a"))
    core.create(*many(1000, "plain", namespace="b"))
    while "high-2999" not in core.placed_at:
        core.run(0.1)
        core.answer(40)
    ahead = [time for uid, time in core.placed_at.items() if uid.startswith("plain")]
    assert 2 <= min(ahead) < 2.5
    assert len(ahead) <= 50 * (core.now - 2) + 11


def test_retries_that_succeed_are_not_rationed():
    core = Core(node("n", "1"), *many(900, "p", "2"))
    core.run(20)
    core.create(node("m", "9999", extra=ROOMY))
    core.run(900 * TRY_SECONDS + 0.01)
    assert len(core.placed_at) == 900
