import base64

import msgspec
import pytest
from click.testing import CliRunner

from berth.config import load_config
from berth.errors import InputError
from berth_cli.main import main
from tests.extenders.server import write_config

URL = "http://127.0.0.1:1/x"
PEM = base64.b64encode(b"-----BEGIN KEY-----\nhunter2\n").decode()


def managing(*names, **fields):
    return {"managedResources": [{"name": name, **fields} for name in names]}


REFUSALS = {
    "no URL": ([{"urlPrefix": ""}], "extenders[0].urlPrefix: expected a URL"),
    "a URL with no scheme": ([{"urlPrefix": "extender:8888"}], "expected a URL"),
    "a port that is no number": ([{"urlPrefix": "http://me:hunter2/"}], "expected a URL"),
    "a password in the URL": ([{"urlPrefix": "http://me:hunter2@x"}], "may hold no user"),
    "a token in a query": ([{"urlPrefix": "http://x?token=hunter2"}], "may hold no user"),
    "prioritize with no weight": ([{"prioritizeVerb": "p"}], "weight: must be above 0"),
    "two binders": ([{"bindVerb": "b"}] * 2, "only one may bind"),
    "a time-out with no unit": ([{"httpTimeout": 30}], "httpTimeout: expected a duration"),
    "a native resource": ([managing("cpu")], "managedResources[0].name: expected an extended"),
    "a resource managed twice": ([managing("a.io/b")] * 2, "a.io/b is listed 2 times"),
    "an unknown dialect": ([{"dialect": "nomad"}], "expected one of kubernetes, flowline"),
    "a misspelled field": ([{"enableHttps": True}], "nearest: enableHTTPS"),
    "insecure with a CA": ([{"tlsConfig": {"insecure": True, "caFile": "f"}}], "with insecure"),
    "a key with no certificate": ([{"tlsConfig": {"keyData": PEM}}], "given together"),
    "a key that is not base64": ([{"tlsConfig": {"keyData": "hunter2!"}}], "keyData: expected PEM"),
    "a key in the wrong place": ([{"tlsConfig": "hunter2"}], "tlsConfig: expected `object`"),
}


@pytest.fixture
def load(tmp_path):
    def loaded(extenders, **fields):
        entries = [{"urlPrefix": URL, **entry} for entry in extenders]
        return load_config(write_config(tmp_path / "config.json", *entries, **fields))

    return loaded


@pytest.mark.parametrize("name", REFUSALS)
def test_refuses_and_repeats_no_secret(name, load):
    extenders, message = REFUSALS[name]
    with pytest.raises(InputError) as refusal:
        load(extenders)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_ignorable_ones_go_last_and_no_time_out_means_five_seconds(load):
    config = load(
        [
            {"filterVerb": "a", "ignorable": True, "httpTimeout": "1m"},
            {"filterVerb": "b", "httpTimeout": "0s"},
            {"filterVerb": "c"},
        ]
    )
    called = [(extender.filter_verb, extender.timeout_seconds) for extender in config.extenders]
    assert called == [("b", 5), ("c", 5), ("a", 60)]


def test_resources_ignored_by_the_scheduler_replace_those_of_every_profile(load):
    own = {"name": "NodeResourcesFit", "args": {"ignoredResources": ["a.io/own"]}}
    config = load(
        [managing("a.io/ignored", ignoredByScheduler=True), managing("a.io/counted")],
        profiles=[{"schedulerName": "one", "pluginConfig": [own]}, {"schedulerName": "two"}],
    )
    ignored = [profile.args["NodeResourcesFit"]["ignoredResources"] for profile in config.profiles]
    assert ignored == [["a.io/ignored"]] * 2


def test_a_key_changes_the_configuration_but_is_not_in_it(load):
    config = load([{"tlsConfig": {"certData": PEM, "keyData": PEM}}])
    logged = msgspec.json.encode(config).decode()
    assert PEM[:12] not in logged and "hunter2" not in logged
    assert config.digest() != load([{}]).digest()


def test_config_check_shows_them(tmp_path):
    file = write_config(tmp_path / "c.json", {"urlPrefix": URL, **managing("a.io/b", "a.io/c")})
    shown = CliRunner().invoke(main, ["config", "check", str(file)]).stdout
    assert f"Extender {URL}" in shown and "a.io/b, a.io/c" in shown
