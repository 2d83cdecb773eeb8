"""The questions about capacity, put to the api, whose history is in Postgres."""

import http.client
import json
import signal
import subprocess
from contextlib import closing
from datetime import timedelta
from functools import partial

import psycopg
import pytest

from berth.errors import InputError
from berth.history.capacity_trend import capacity_trend
from berth.history.records import LOG_LOST
from berth.questions import capacity
from berth.questions.capacity_requests import RemoveQuestion, RemoveRequest
from berth.store.database import BlockingDatabase
from berth.store.source import PostgresSource
from berth_api.workers import PLANS_AT_ONCE
from tests.builders import pod
from tests.capacity.clusters import on, pooled
from tests.history.rig import Story
from tests.recorder.rig import serving_api, sql
from tests.rig import wait_until
from tests.rig.up import BERTH
from tests.sources.rig import berth, json_lines
from tests.whatif.asking import as_list, workload

NODES = [pooled("a", "general"), pooled("b", "general")]
WAITING_JOBS = "SELECT count(*) FROM pg_locks WHERE relation = 'blocks'::regclass AND NOT granted"


@pytest.fixture(scope="module")
def api(postgres_server, tmp_path_factory):
    """A log that was lost. In the next, one node is in use at first, and later a pod waits."""
    postgres_server.start()
    url = postgres_server.create_database()
    Story(*NODES, hours_ago=4).store(url)
    story = Story(*NODES, on("first", "a", "3"))
    early = story.time
    story.time += timedelta(hours=1)
    story.checkpoint()
    story.change(on("second", "b", "3"))
    story.place(pod("waits", "3"))
    story.store(url, log=2, after_gap=LOG_LOST)
    with serving_api(tmp_path_factory.mktemp("api"), url) as api:
        api.database_url, api.early = url, early.isoformat()
        yield api


def ask(api, *arguments, given=None):
    return berth(*arguments, "--server", api.url, "-o", "json", given=given)


def test_each_question_is_answered_now_and_for_the_past(api):
    def answers(*at):
        [group] = json_lines(ask(api, "capacity", *at).stdout)
        add, remove = (json.loads(ask(api, "plan", each, *at).stdout) for each in ("add", "remove"))
        return group["resources"]["cpu"]["requested"], len(add["nodes"]), remove["remove"]

    assert answers() == (6000, 1, [])
    assert answers("--at", api.early) == (3000, 0, ["b"])
    assert "is outside the history" in ask(api, "plan", "add", "--at", "1w").stderr


def test_the_trend_follows_the_history_and_is_blank_in_its_gap(api):
    with closing(BlockingDatabase(api.database_url)) as database:
        points = capacity_trend(PostgresSource(database), None, "general", None, None).points
    requested = [each.resources and each.resources["cpu"].requested for each in points[1:]]
    assert list(dict.fromkeys(requested)) == [None, 3000, 6000]


def test_a_backtest_does_not_cross_a_gap(api):
    summary = json_lines(ask(api, "backtest").stdout)[-1]
    assert summary["recorded"] == summary["candidate"] and summary["recorded"]["never_placed"] == 1
    assert "so the backtest begins after it" in summary["notes"][0]
    refused = ask(api, "backtest", "--since", "5h")
    assert refused.exit_code == 2 and "choose a range on one side of it" in refused.stderr


def test_a_plan_past_the_limit_is_refused_before_it_starts(api, monkeypatch):
    refused = ask(api, "plan", "add", "-", given=as_list([workload(capacity.API_PODS_MAX + 1)]))
    assert refused.exit_code == 2 and "10,000" in refused.stderr
    monkeypatch.setattr(capacity, "API_NODES_MAX", 1)
    with closing(BlockingDatabase(api.database_url)) as database:
        plan = RemoveQuestion(RemoveRequest(), None).answer(
            PostgresSource(database), is_limited=True
        )
        with pytest.raises(InputError, match="2 nodes could go, and the api plans for at most 1;"):
            next(plan)


def test_running_plans_keep_no_other_question_waiting_and_ctrl_c_ends_one(api):
    """A lock on the log's table keeps each job waiting."""

    def post(path, body):
        client = http.client.HTTPConnection("127.0.0.1", api.port, timeout=60)
        client.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        return client

    command = [*BERTH, "plan", "remove", "--server", api.url]
    with psycopg.connect(api.database_url) as holder:
        holder.execute("LOCK blocks")
        # A suite that runs in the background inherits an ignored SIGINT.
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        running = subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c)
        clients = [post("/v1/plan/add", {}) for _ in range(PLANS_AT_ONCE - 1)]
        wait_until(lambda: sql(api.database_url, WAITING_JOBS) == [(PLANS_AT_ONCE,)])
        clients.append(post("/v1/drain", {"nodes": ["a"]}))
        wait_until(lambda: sql(api.database_url, WAITING_JOBS) == [(PLANS_AT_ONCE + 1,)])
        running.send_signal(signal.SIGINT)
        assert (running.communicate()[1].strip(), running.returncode) == (b"", 130)
    for client in clients:
        with closing(client):
            assert client.getresponse().read().endswith(b'{"end":true}\n')
