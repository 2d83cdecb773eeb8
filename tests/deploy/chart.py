"""The Helm chart, rendered or installed."""

import json
import subprocess
from pathlib import Path

import yaml

from berth_cli.local import programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "berth"


class HelmError(Exception):
    pass


def helm(*arguments, values):
    command = [programs.find("helm"), *map(str, arguments), "--namespace=berth", "--values=-"]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(**values):
    """Objects by kind and name."""
    objects = filter(None, yaml.safe_load_all(helm("template", "berth", CHART, values=values)))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def install(api_server, **values):
    target = ["--kubeconfig", api_server.kubeconfig, "--create-namespace"]
    helm("upgrade", "--install", "berth", CHART, *target, values=values)
