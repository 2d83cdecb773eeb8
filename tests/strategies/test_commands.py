"""`berth strategy`, as far as it needs no cluster."""

from click.testing import CliRunner

from berth.files import text
from berth_cli.main import main


def test_standard_input_has_the_limit_of_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(text, "FILE_BYTES_MAX", 100)
    arguments = ["strategy", "apply", "-", "--kubeconfig", str(tmp_path / "absent")]
    result = CliRunner().invoke(main, arguments, "strategies: []" + "\n" * 100)
    assert result.exit_code == 2
    assert result.stderr.startswith("berth: standard input: larger than")
