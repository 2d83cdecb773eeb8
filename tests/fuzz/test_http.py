"""Requests made from the api's own OpenAPI document. None may make it fail."""

import json
import re
from urllib.parse import quote, urlencode

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from berth.config import load_config
from tests.api.rig import api_with, call
from tests.builders import node, pod
from tests.fuzz.inputs import ODD_VALUES, fuzzing, planted, with_one_odd_value
from tests.history.rig import Story

TEXTS = st.one_of(
    st.sampled_from(["p", "default/p", "n1", "1h", "scheduled", "99999999999999999-1"]),
    st.sampled_from([str(value)[:300] for value in ODD_VALUES]),
    st.text(max_size=8),
).map(lambda text: text.encode(errors="surrogatepass"))
CONFIG = json.loads(msgspec.json.encode(load_config(None)))
FIT = {"documents": [{"content": pod("new"), "where": "f"}], "config": CONFIG}
BODIES = {
    "/v1/fit": FIT,
    "/v1/drain": {"nodes": ["n1"], "selector": "a!=b", "config": CONFIG},
    "/v1/replay": {"config": CONFIG},
    "/v1/backtest": {"config": CONFIG},
    "/v1/plan/add": FIT | {"node_types": [{"content": node("type"), "where": "f"}]},
    "/v1/plan/remove": {"selector": "a!=b", "survive": "node", "config": CONFIG},
}
# A stream has no end, and the other two need NATS.
LEFT_OUT = ("/v1/events", "/v1/feeds", "/readyz")


@pytest.fixture(scope="module")
def api(postgres_server, tmp_path_factory):
    postgres_server.start()
    url, story = postgres_server.create_database(), Story(node("n1"), node("n2"))
    story.place(pod("p"))
    story.store(url)
    with api_with(tmp_path_factory.mktemp("api"), url) as api:
        paths = json.loads(call(api, "GET", "/openapi.json").body)["paths"]
        api.operations = [
            (method.upper(), path, operation.get("parameters", []))
            for path, methods in paths.items()
            for method, operation in methods.items()
            if not path.startswith(LEFT_OUT)
        ]
        yield api


def check(api, answer):
    assert answer.status < 500, api.log_file.read_text()[-3000:]
    assert answer.status == 200 or answer.error
    assert b"worker stopped" not in answer.body, api.log_file.read_text()[-3000:]


def test_the_samples_are_sound(api):
    for path, body in BODIES.items():
        assert call(api, "POST", path, body=json.dumps(body)).status == 200


@fuzzing(150)
@given(data=st.data())
def test_parameters(api, data):
    method, path, parameters = data.draw(st.sampled_from(api.operations))
    names = [each["name"] for each in parameters if each["in"] == "query"]
    query = data.draw(st.dictionaries(st.sampled_from(names or ["a"]), TEXTS, max_size=2))
    filled = re.sub(r"\{.*?\}", lambda _: quote(data.draw(TEXTS), safe=""), path)
    body = json.dumps(BODIES[path]) if method == "POST" else None
    check(api, call(api, method, f"{filled}?{urlencode(query)}", body=body))


def request_to(path):
    bodies = with_one_odd_value(BODIES[path]).map(json.dumps).map(str.encode)
    return st.tuples(st.just(path), bodies | st.binary(max_size=8))


def in_fit(*path, value):
    return example(sent=("/v1/fit", json.dumps(planted(FIT, path, value))))


@fuzzing(60)
@given(sent=st.one_of(*map(request_to, BODIES)))
@example(sent=("/v1/drain", b'{"nodes": ["\xff"]}'))
@in_fit("config", "initial_backoff_seconds", value="NaN")
def test_bodies(api, sent):
    path, body = sent
    check(api, call(api, "POST", path, body=body))
