"""Records Alibaba's GPU trace under the default configuration, as an export for `berth backtest`.

FOLDER holds openb_node_list_all_node.csv and openb_pod_list_default.csv, from Alibaba's
cluster-trace-gpu-v2023. A pod that shares a GPU there gets a whole one here. The trace names no
nodes for its pods, so the recorded placements are Berth's.
"""

import csv
from pathlib import Path

import click

from berth.model.node import Node
from berth.model.pod import Owner, Pod
from tests.bench.recording import Run, record, write_export
from tests.builders import HOSTNAME

GPU = "nvidia.com/gpu"


def _rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _resources(row, gpus):
    amounts = {"cpu": row["cpu_milli"], "memory": int(row["memory_mib"]) * 2**20, GPU: gpus}
    return {name: int(amount) for name, amount in amounts.items() if int(amount)}


def _node(row):
    allocatable = _resources(row, row["gpu"]) | {"pods": 110}
    return Node(row["sn"], row["sn"], {HOSTNAME: row["sn"]}, allocatable=allocatable)


def _run(row):
    name, requests = row["name"], _resources(row, row["num_gpu"])
    job = Owner("batch/v1", "Job", name)
    pod = Pod(name, "trace", name, scheduler="berth", requests=requests, controller=job)
    seconds = int(row["deletion_time"]) - int(row["scheduled_time"] or row["creation_time"])
    return Run(1 + int(row["creation_time"]), pod, seconds)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("export", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--every", default=1, type=click.IntRange(1), help="Keep every Nth node only.")
def main(folder, export, every):
    nodes = [_node(row) for row in _rows(folder / "openb_node_list_all_node.csv")[::every]]
    runs = [_run(row) for row in _rows(folder / "openb_pod_list_default.csv")]
    seconds = max(run.arrives + run.seconds for run in runs)
    write_export(export, record(nodes, runs, seconds), seconds)
    click.echo(f"Wrote {export}: {len(nodes):,} nodes, {len(runs):,} pods.")


if __name__ == "__main__":
    main()
