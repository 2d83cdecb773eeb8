"""Backups and expiry, with the real programs."""

import os
import re
import subprocess

import pytest

from berth.bus.framing import Cursor
from berth.events.types import Changed, Listing, Removed, Synced
from berth_cli.local import programs
from tests.recorder.rig import berth, checkpoint, decided, examples, finished, pod, sql, writing
from tests.rig import async_wait_until
from tests.rig.services import Service

DECISIONS = "SELECT pod, bind FROM decisions ORDER BY time"


def run_the_manuals(program, database_url, folder):
    [command] = re.findall(rf"^{program} .*", "".join(examples("backup.md", "sh")), re.MULTILINE)
    path = f"{programs.find(program).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "BERTH_DATABASE_URL": database_url}
    subprocess.run(command, shell=True, check=True, cwd=folder, env=variables)


@pytest.mark.parametrize("log", ["ahead", "trimmed"])
async def test_a_restored_backup_carries_on_and_doubles_nothing(
    log, recorder, nats_server, postgres_server, database_url, tmp_path
):
    early, between, late = decided("early"), decided("between"), decided("late")
    async with writing(nats_server) as writer:
        await writer.append("cluster", Changed(pod("early")))
        await writer.append("decisions", early)
        await writer.stored_in(database_url)
        run_the_manuals("pg_dump", database_url, tmp_path)
        recorder.kill()
        # Each of the five subjects keeps its last message through a trim.
        await writer.append("usage", Removed("NodeMetric", "n1"))
        await writer.append("topology", Listing(("Other",)), Synced("Other"))
        await writer.append("decisions", between)
        await writer.append("binds", finished(early), finished(between))
        await writer.append("cluster", Changed(pod("early", node="n1")))
        await writer.checkpoint(checkpoint(7, [pod("early", node="n1")]))
        await writer.append("decisions", late)
        if log == "trimmed":
            await writer.log.trim(Cursor(9, 10))
        restored = postgres_server.create_database()
        run_the_manuals("pg_restore", restored, tmp_path)
        with Service("recorder", tmp_path, nats_url=nats_server.url, database_url=restored):
            await writer.stored_in(restored)
    kept = [("between", "bound")] if log == "ahead" else []
    assert sql(restored, DECISIONS) == [("early", "bound"), *kept, ("late", "pending")]
    assert sql(restored, "SELECT name, node FROM pods") == [("early", "n1")]
    gaps = [("the log was trimmed before it was stored",)] if log == "trimmed" else []
    assert sql(restored, "SELECT reason FROM gaps") == gaps
    sequences = [each for (each,) in sql(restored, "SELECT sequence FROM batches ORDER BY 1")]
    assert sequences == ([1, 2, 7, 8, 9] if log == "trimmed" else list(range(1, 10)))


async def test_the_recorder_expires_history_and_goes_on(nats_server, database_url, tmp_path):
    settings = {"nats_url": nats_server.url, "database_url": database_url, "retention": "1s"}
    with Service("recorder", tmp_path, **settings):
        async with writing(nats_server) as writer:
            for name in ("first", "second"):
                await writer.append("cluster", Changed(pod(name)))
                await writer.append("decisions", decided(name))
                await writer.stored_in(database_url)
                await async_wait_until(lambda: sql(database_url, DECISIONS) == [], 30)
    assert sql(database_url, "SELECT name FROM pods ORDER BY 1") == [("first",), ("second",)]


@pytest.mark.parametrize("retention", ["30", "0d", "99999999999999w"])
def test_a_retention_that_is_no_duration_is_refused(retention):
    result = berth("run", "recorder", "--retention", retention)
    assert result.returncode == 2
    assert "neither 'forever' nor a duration" in result.stderr
