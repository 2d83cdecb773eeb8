"""The Capacity view, and the page that `berth backtest` writes. NATS is down throughout."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from berth.config import load_config
from berth.events.types import LOG_START, Changed, Configured, Listing, Synced
from berth.model.node import Node
from tests.builders import ZONE
from tests.recorder.rig import berth, pod
from tests.web.markup import MARKUP
from tests.web.recording import record

START = datetime.now(UTC) - timedelta(hours=4)
GPU = "nvidia.com/gpu"
ROOM = {"cpu": 8000, "memory": 2**35, "pods": 110}
NODES = [
    Node("web", labels={"pool": MARKUP, ZONE: "a"}, allocatable=ROOM),
    Node("cards", labels={"pool": "gpu", ZONE: "a"}, allocatable=ROOM | {GPU: 4}),
]


@pytest.fixture(scope="module")
def history(postgres_server):
    postgres_server.start()
    url = postgres_server.create_database()
    record(url, Configured(LOG_START, load_config(None)), time=START)
    record(url, Listing(("Pod",)), *map(Changed, NODES), Synced("Pod"), time=START)
    trainer = pod("trainer", node="cards", requests={"cpu": 6000, GPU: 1})
    record(url, Changed(trainer), time=START + timedelta(hours=2))
    return url


def test_groups_are_listed_and_charted_over_time(page):
    page.goto("/#/pending")
    page.get_by_role("link", name="Capacity").click()
    table = page.get_by_role("table", name="Groups of nodes")
    expect(table.locator("tr", has_text=GPU)).to_contain_text("3 by cpu, on 1 node")
    expect(table).to_contain_text(MARKUP)
    chart = page.locator(".chart", has=page.get_by_role("img", name="cpu over time"))
    expect(chart).to_contain_text("allocatable 16requested 6")
    table.get_by_role("link", name="gpu", exact=True).click()
    expect(chart).to_contain_text("allocatable 8requested 6")
    chart.get_by_role("img").hover(position={"x": 20, "y": 20})
    expect(chart).to_contain_text("requested 0")
    page.get_by_label("by").fill(ZONE)
    page.keyboard.press("Enter")
    expect(table).to_contain_text("a2 nodes")


def test_a_backtests_page_needs_nothing_else(browser, url, tmp_path):
    path, config = tmp_path / "page.html", tmp_path / "<b>.yaml"
    config.write_text(
        "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"
    )
    until = ["--until", (START + timedelta(hours=4)).isoformat()]
    done = berth("backtest", "--server", url, "--config", config, "--html", path, *until)
    assert done.returncode == 0, done.stderr
    requested = []
    with browser.new_context(offline=True) as context:
        context.on("request", lambda request: requested.append(request.url))
        page = context.new_page()
        page.goto(path.as_uri())
        expect(page.get_by_role("heading", level=1)).to_have_text("Backtest of <b>.yaml")
        expect(page.get_by_role("row", name=f"{GPU} allocated, of all")).to_contain_text(
            "12.5%12.5%"
        )
        lines = page.get_by_role("img", name="Nodes in use", exact=True).locator("path")
        assert [line.bounding_box()["height"] > 50 for line in lines.all()] == [True, True]
    assert requested == [path.as_uri()]
