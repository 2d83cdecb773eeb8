"""What each release wrote still opens, holds the same decisions, and replays with no difference.

A data directory is whole but for Postgres's WAL, which was reset after a clean stop, and for what
each start writes anew. Nothing here depends on the date: old history is kept, and an old feed is
simply empty.
"""

import asyncio
import json
from importlib.metadata import version
from itertools import product

import msgspec
import pytest

from berth.events.types import Waited
from berth.history.export_file import ExportFile
from berth.history.records import DecisionFilter
from berth.store.database import Database
from berth.store.migrate import migrate
from tests.builders import NODES, PODS, node, pod
from tests.history.rig import replayed
from tests.recorder.rig import berth, run_the_manuals, serving_api, sql
from tests.releases.release import UNRECORDED, Release, database_url_of, history
from tests.rig import wait_until
from tests.rig.up import Up

RELEASES = Release.all()
WITH_GANGS = RELEASES[1:]
"""All since 0.1.0. They also hold device claims and waits."""
DIAGNOSES = {
    "pretrain": "gang-does-not-fit",
    "summarizer": "no-matching-device",
    "foreign": "too-large",
}
"""Of pods that still wait at the end, by the first word of their names."""


@pytest.fixture(params=RELEASES, ids=lambda release: release.folder.name)
def release(request):
    return request.param


@pytest.fixture(params=WITH_GANGS, ids=lambda release: release.folder.name)
def release_with_gangs(request):
    return request.param


def as_far_as_kept(found, records):
    """Without the records, and the fields, that later versions have added."""
    kept = {each["id"]: each for each in records}
    return [_with_fields_of(kept[each["id"]], each) for each in found if each["id"] in kept]


def _with_fields_of(old, new, name=""):
    """The keys of `reasons` and `scores` are data, and may not grow."""
    if isinstance(old, dict) and isinstance(new, dict) and name not in ("reasons", "scores"):
        return {key: _with_fields_of(old[key], new[key], key) for key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_fields_of, old, new))
    return new


def check_replay(count, *arguments):
    status, findings, summary = replayed(*arguments)
    assert (status, summary["different"], summary["not_replayed"]) == (0, 0, 0), findings
    assert summary["replayed"] >= count


def check_history(release, server, database_url):
    assert as_far_as_kept(history(server), release.decisions) == release.decisions
    if release not in WITH_GANGS:
        return
    assert as_far_as_kept(history(server, "--waits"), release.waits) == release.waits
    attempts = sql(database_url, "SELECT gang, diagnosis FROM gang_attempts")
    started = {("finetune", None), ("deadline", None)}
    assert set(attempts) >= started | {
        ("pretrain", "gang-does-not-fit"),
        ("deadline", "preempting"),
    }
    victims = sql(database_url, "SELECT pod FROM preemptions WHERE preemptor LIKE 'deadline-%'")
    assert sorted(victims) == [("sweep-0",), ("sweep-1",)]
    ended = sql(database_url, "SELECT scheduler, ended FROM waits WHERE pod = 'foreign'")
    assert ended == [("other", "placed")]


def check_diagnoses(*source):
    result = berth("pending", "-A", "-o", "json", *map(str, source))
    assert result.returncode == 1, result.stderr
    waiting = map(json.loads, result.stdout.splitlines())
    found = {first_word(each): each["diagnosis"]["code"] for each in waiting}
    assert found.items() >= DIAGNOSES.items()


def first_word(record):
    return record["pod"]["name"].partition("-")[0]


@pytest.mark.server
def test_this_version_is_kept():
    kept = [release.folder.name for release in Release.all()]
    assert version("kube-berth") in kept, "run `python -m tests.releases.write`"


def test_its_decisions_are_of_every_sort(release):
    kept = release.decisions
    assert {each["outcome"] for each in kept} >= {"scheduled", "unschedulable", "observed"}
    assert {name for each in kept for name in each} >= {"victims", "volumes", "observation"}


def test_it_holds_gangs_that_start_wait_and_preempt(release_with_gangs):
    members = [each for each in release_with_gangs.decisions if "gang" in each]
    found = {(m["gang"]["name"], m["gang"].get("code"), m["bind"], "victims" in m) for m in members}
    assert found >= {
        ("finetune", None, "bound", False),
        ("pretrain", "gang-does-not-fit", None, False),
        ("deadline", "preempting", None, True),
        ("deadline", None, "bound", False),
    }


def test_it_holds_claims_that_got_devices(release_with_gangs):
    bound = [each for each in release_with_gangs.decisions if each["bind"] == "bound"]
    choices = [choice for each in bound for choice in each.get("devices", ())]
    given = [(d["pool"], d["device"]) for each in choices for d in each["allocation"]["devices"]]
    assert len(given) == len(set(given)) == 2


def test_it_holds_waits_for_both_schedulers(release_with_gangs):
    waits = release_with_gangs.waits
    found = {(each["scheduler"], each["ended"]) for each in waits}
    assert found >= set(product(("berth", "other"), (None, "placed")))
    diagnosed = {(first_word(w), w["diagnosis"]["code"]) for w in waits if w["diagnosis"]}
    assert diagnosed >= DIAGNOSES.items()


def test_its_checkpoint_holds_a_nominated_gang_claims_and_waits(release_with_gangs):
    export = ExportFile(release_with_gangs.export)
    batches = export.batches(0, export.batch_id_at(None), checkpoints=True)
    checkpoints = [batch.events()[0] for batch in batches if batch.is_checkpoint]
    checkpoint = next(c for c in checkpoints if any(d.gang and d.nominated for d in c.standing))
    assert len(checkpoint.victims) == 2
    assert {each.kind for each in checkpoint.objects} >= {"ResourceClaim", "ResourceSlice"}
    assert {each.pod.name for each in checkpoint.waits} >= {"foreign", "foreign-giant"}


def test_its_export_has_the_waits_and_explains_them(release_with_gangs):
    export, kept = ExportFile(release_with_gangs.export), release_with_gangs.waits
    events = (e for batch in export.batches(0, export.batch_id_at(None)) for e in batch.events())
    found = [json.loads(msgspec.json.encode(e.change)) for e in events if isinstance(e, Waited)]
    assert {w["id"]: w for w in as_far_as_kept(found, kept)} == {w["id"]: w for w in kept}
    check_diagnoses("--from", release_with_gangs.export)


def test_its_export_opens_and_replays(release):
    recorded = ExportFile(release.export).decisions(DecisionFilter(), 1000)
    found = [json.loads(msgspec.json.encode(r.decision)) | {"bind": r.bind} for r in recorded]
    by_id = {each["id"]: each for each in as_far_as_kept(found, release.decisions)}
    assert by_id == {each["id"]: each for each in release.decisions}
    check_replay(len(found), "--from", release.export)


def test_its_dump_restores_and_replays(release, database_url, tmp_path):
    async def migrate_as_the_recorder_does():
        async with Database(database_url) as database:
            await migrate(database)

    run_the_manuals("pg_restore", database_url, release.dump.parent)
    asyncio.run(migrate_as_the_recorder_does())
    with serving_api(tmp_path, database_url) as api:
        check_history(release, api.url, database_url)
        check_replay(len(release.decisions), "--server", api.url)
        if release in WITH_GANGS:
            check_diagnoses("--server", api.url)


def test_berth_up_carries_on_from_its_data_directory(
    release, api_server, kube, tmp_path, monkeypatch
):
    def placed():
        page = up.get("/v1/decisions?outcome=scheduled&limit=1000") or {"items": []}
        return {each["pod"]["name"] for each in page["items"]}

    monkeypatch.setenv("BERTH_RETENTION", "forever")
    up = Up(tmp_path, "--kubeconfig", api_server.kubeconfig)
    release.unpack_data_dir(up.data_dir)
    kube.create(NODES, node("new"))
    kube.create(PODS, pod("newcomer", "1"))
    with up:
        wait_until(lambda: placed() >= {UNRECORDED, "newcomer"}, 120, "the old log and a new pod")
        check_history(release, up.url, database_url_of(up.data_dir))
        check_replay(len(release.decisions) + 2, "--server", up.url)
        assert "audit" in berth("feed", "list", "--server", up.url).stdout
        assert sql(database_url_of(up.data_dir), "SELECT * FROM gaps") == []
