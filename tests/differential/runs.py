"""The two kinds of run, each on an API server of its own."""

import shutil
from contextlib import closing, contextmanager

from tests.differential.api import FLAGS
from tests.differential.placements import record_placements
from tests.differential.preemptions import record_preemptions
from tests.rig import ApiServer


@contextmanager
def api_server_in(folder):
    try:
        with ApiServer(folder, FLAGS) as server:
            yield server
    finally:
        shutil.rmtree(folder / "etcd", ignore_errors=True)


def placement_run(folder, seed, pod_count, coverage):
    """Yields the transcript in parts."""
    with api_server_in(folder) as server:
        for part in record_placements(server, folder, pod_count, seed):
            coverage.add(part)
            yield part


def preemption_run(folder, seed, case_count, coverage):
    """Yields the transcript in parts, until enough cases had one best answer."""
    with (
        api_server_in(folder) as server,
        closing(record_preemptions(server, folder, seed)) as parts,
    ):
        for _ in range(case_count + 10):
            part = next(parts)
            coverage.add(part)
            yield part
            if coverage.case_count >= case_count:
                return
    raise AssertionError(f"only {coverage.case_count} cases had one best answer")
