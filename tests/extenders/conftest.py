import json

import pytest
from click.testing import CliRunner

from berth_cli.main import main
from tests.extenders.server import ExtenderServer, write_config


@pytest.fixture
def extender():
    with ExtenderServer() as server:
        yield server


@pytest.fixture
def simulate(tmp_path):
    """The decisions of `berth simulate --call-extenders`, which shares the live core's calls."""

    def run(manifests, *extenders):
        config = write_config(tmp_path / "config.json", *extenders)
        command = ["simulate", "-", "--config", config, "--call-extenders", "-o", "json"]
        result = CliRunner().invoke(main, command, json.dumps(manifests), catch_exceptions=False)
        assert result.exit_code in (0, 1), result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run
