"""The benchmark's arithmetic, on made-up figures. Nothing is timed."""

from xml.etree import ElementTree

import pytest

from tests.bench import chart, tables
from tests.bench.clusters import Clusters
from tests.bench.goals import GOALS, all_met, judge, needed_by
from tests.bench.measurements import measurements
from tests.bench.results import Results, percentile
from tests.bench.size import Size

FASTER, NEAR_CEILING = PLAIN = [goal for goal in GOALS if goal.case == "plain"]


def backlog_runs(*rates):
    cpu = {"parts_cpu_ms": {"binder": 1, "postgres": 3}, "servers_cpu_ms": {"etcd": 9}}
    return [{"pods_per_s": rate, "events_dropped": 0, **cpu} for rate in rates]


@pytest.fixture
def results():
    runs = {
        "plain/Berth": backlog_runs(900, 300, 400),
        "plain/kube-scheduler": backlog_runs(125, 120, 250),
        "ceiling": [{"pods_per_s": 500}],
    }
    return Results(5000, 5000, "a machine", runs)


def test_a_goal_is_judged_by_the_ratio_of_medians(results):
    assert judge(FASTER, results)[1:] == ((400, 300, 900), (125, 120, 250), 3.2, True)
    assert judge(NEAR_CEILING, results)[-2:] == (0.8, False)
    assert all_met([FASTER], results)
    assert not all_met(PLAIN, results)


@pytest.mark.parametrize(("cpu_s", "met"), [(0.19, True), (0.2, False)])
def test_a_limit_holds_for_berth_whatever_is_shown_beside_it(results, cpu_s, met):
    results.runs["one preemption/plain"] = [{"cpu_s": cpu_s, "first_cpu_s": 0.01}]
    goals = [goal for goal in GOALS if goal.ours.measurement == "one preemption/plain"]
    assert all_met(goals, results) is met


@pytest.mark.parametrize(
    "spoil",
    [
        lambda results: results.runs.pop("plain/kube-scheduler"),
        lambda results: results.runs["plain/Berth"][0].update(events_dropped=1),
        lambda results: results.failures.append("plain/Berth, run 4"),
    ],
    ids=["a missing side", "one dropped Event", "a failed run"],
)
def test_good_medians_do_not_hide(results, spoil):
    spoil(results)
    assert not all_met([FASTER], results)


def test_a_percentile_is_by_nearest_rank():
    assert [percentile(range(200, 0, -1), each) for each in (50, 99, 100)] == [100, 198, 200]
    assert percentile([1, 2, 50], 99) == 50


@pytest.mark.server
def test_every_measurement_serves_a_goal_and_runs_once_a_round(tmp_path):
    assert sorted(needed_by(GOALS)) == sorted(measurements(Clusters(tmp_path, Size())))


def test_saved_results_give_the_tables(results, tmp_path):
    results.save(tmp_path / "results.json")
    text = tables.report(GOALS, Results.load(tmp_path / "results.json"))
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    assert [NEAR_CEILING.title, "400 (300 to 900)", "500", "0.8", "at least 0.85", "NO"] in rows
    assert ["berth --help: seconds", "", "", "", "under 0.3", "not measured"] in rows
    assert ["Berth", "postgres", "3", "75%"] in rows


def test_the_chart_draws_the_medians_of_what_both_schedulers_ran(results, tmp_path):
    results.runs["replicas/Berth"] = backlog_runs(700)
    figure = chart.figure_of(results)
    assert [bar.get_width() for bar in figure.axes[0].patches] == [400, 125]
    chart.save(figure, tmp_path / "chart.svg")
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"plain", "Berth", "kube-scheduler", "blind binds, no scheduler: 500"} <= texts
