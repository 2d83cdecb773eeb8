"""The feed and the history list a gang once."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from berth.model.decision import GangAttempt
from tests.builders import NOW
from tests.recorder.rig import decided, finished
from tests.web.recording import record


@pytest.fixture(scope="module")
def history(postgres_server):
    postgres_server.start()
    url, members = (
        postgres_server.create_database(),
        [decided(f"g-{n}", time=NOW) for n in range(3)],
    )
    attempt = GangAttempt(members[0].decision.id, "g", 3, 3, 0, 3, domain={"rack": "r7"})
    members = [replace(each, decision=replace(each.decision, gang=attempt)) for each in members]
    record(url, decided("lone", time=NOW), *members, finished(members[0]), finished(members[1]))
    return url


@pytest.mark.parametrize("view", ["", "history"])
def test_a_gang_is_one_row_unless_a_member_is_asked_for(page, view):
    page.goto(f"/#/{view}")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text("podgroup/g")
    expect(rows.first).to_contain_text("3 members placed together in rack=r7")
    expect(rows.first.locator("[data-bind]")).to_have_text("pending")
    page.goto(f"/#/{view}?pod=g-1")
    expect(rows).to_have_count(1)
    expect(rows.first.locator("[data-bind]")).to_have_text("bound")
