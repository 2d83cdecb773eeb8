"""`python -m tests.rig.fetch SOURCE` gets its programs, so that no test waits for a download."""

import sys

from berth_cli.local import programs
from tests.rig.nats_cluster import DEBIAN_RELEASES, nats_program
from tests.rig.promtool import promtool


def _from_conda_forge():
    for program in ("kube-apiserver", "etcd", "postgres", "helm"):
        programs.find(program)


def _from_debian():
    for version in DEBIAN_RELEASES:
        nats_program(version)
    promtool("--version")


if __name__ == "__main__":
    {"conda-forge": _from_conda_forge, "debian": _from_debian}[sys.argv[1]]()
