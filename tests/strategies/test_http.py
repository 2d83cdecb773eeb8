import io
import json
import re
import time

import jwt
import pytest

from berth.errors import InputError
from berth_strategy_agent.tokens import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, Tokens
from tests.strategies.gthulhu import COUNTERS
from tests.strategies.rig import CONTAINER, STRATEGIES, pod_seen, strategy, uid_of

TOKEN, METRICS, PIDS = "/api/v1/auth/token", "/api/v1/metrics", "/api/v1/pods/pids"
GUARDED = [
    *((method, path) for method in ("GET", "POST") for path in (STRATEGIES, METRICS)),
    ("GET", PIDS),
    ("GET", "/berth/v1/matches"),
]


async def succeeded(response):
    body = await response.json()
    assert response.status == 200 and body.pop("success") is True, body
    assert body.pop("message") and re.fullmatch(r"[\d-]{10}T[\d:]{8}Z", body.pop("timestamp"))
    return body


async def refusal(response, status):
    body = await response.json()
    assert (response.status, set(body), body["success"]) == (status, {"success", "error"}, False)
    return body["error"]


async def test_a_token_comes_in_both_shapes_and_lasts_a_day(http, key_folder):
    key = (key_folder / PUBLIC_KEY_FILE).read_text()
    body = await succeeded(await http.post(TOKEN, json={"public_key": key.replace("\n", "\r\n")}))
    claims = jwt.decode(body["token"], key, ["RS256"])
    assert set(claims) == {"client_id", "sub", "iss", "iat", "nbf", "exp"}
    assert claims["exp"] - claims["iat"] == 24 * 3600
    assert body["data"] == {"token": body["token"], "expired_at": claims["exp"]}


async def test_no_token_without_the_key(http):
    assert "PEM" in await refusal(await http.post(TOKEN, json={"public_key": "é"}), 401)
    assert "public_key" in await refusal(await http.post(TOKEN, json={}), 400)


async def test_missing_expired_and_foreign_tokens_are_refused(node, http, key_folder, tmp_path):
    Tokens(tmp_path)
    ours, theirs = ((folder / PRIVATE_KEY_FILE).read_text() for folder in (key_folder, tmp_path))
    later = {"exp": time.time() + 3600}
    for header, cause in (
        ("", "missing"),
        (f"Bearer {jwt.encode({'exp': time.time() - 1}, ours, 'RS256')}", "expired"),
        (f"Bearer {jwt.encode(later, theirs, 'RS256')}", "not one that this agent issued"),
        (f"Bearer {jwt.encode(later, None, 'none')}", "not one that this agent issued"),
        ("Bearer é.a.b", "not one that this agent issued"),
    ):
        for method, path in GUARDED:
            body, headers = {"strategies": [{"pid": 1}]}, {"Authorization": header}
            response = await http.request(method, path, json=body, headers=headers)
            assert cause in await refusal(response, 401)
    assert node.agent.strategies.local == ()


def test_a_key_that_is_given_is_used_and_a_damaged_one_is_named(tmp_path, key_folder, tokens):
    private = tmp_path / PRIVATE_KEY_FILE
    private.write_text((key_folder / PRIVATE_KEY_FILE).read_text())
    Tokens(tmp_path).check(f"Bearer {tokens.issue((tmp_path / PUBLIC_KEY_FILE).read_text()).token}")
    private.write_text("nonsense")
    with pytest.raises(InputError, match=r"private-key\.pem: not an unencrypted RSA"):
        Tokens(tmp_path)


async def test_health_needs_no_token(http):
    body = await (await http.get("/health", headers={"Authorization": ""})).json()
    assert set(body) == {"status", "timestamp", "service"} and body["status"] == "healthy"


async def test_a_poll(http):
    given = {"priority": True, "execution_time": 20_000_000, "pid": 11}
    await succeeded(await http.post(STRATEGIES, json={"strategies": [given]}))
    response = await http.get(STRATEGIES)
    assert '[{"priority":1,"execution_time":20000000,"pid":11}]' in await response.text()
    assert set(await succeeded(response)) == {"scheduling"}
    await succeeded(await http.post(STRATEGIES, json={"strategies": None}))
    assert await succeeded(await http.get(STRATEGIES)) == {"scheduling": []}


async def test_save_poll_poll_pod_event_poll(node, http):
    await http.post(STRATEGIES, json={"strategies": [strategy(app="web")]})
    polls = [await http.get(STRATEGIES), await http.get(STRATEGIES)]
    node.agent.pods.notice(pod_seen("c"))
    polls.append(await http.get(STRATEGIES))
    assert [each.headers["X-Cache-Hit"] for each in polls] == ["false", "true", "false"]
    assert polls[-1].headers["X-Cache-Stats"] == "hits=1,misses=2,hit_rate=33.33%"


async def test_the_latest_metrics_are_kept(http):
    before = await http.get(METRICS)
    assert before.status == 200 and (await before.json())["success"] is False
    counters = dict.fromkeys(COUNTERS, 2**64 - 1)
    await succeeded(await http.post(METRICS, json={"nr_queued": 1}))
    await succeeded(await http.post(METRICS, json=counters | {"from_a_later_version": 1}))
    for bad in (-1, 2**64, "1"):
        assert "nr_queued" in await refusal(await http.post(METRICS, json={"nr_queued": bad}), 400)
    body = await succeeded(await http.get(METRICS))
    assert body["data"] == counters and body["metrics_timestamp"]


async def test_pods_are_listed_in_both_shapes(node, http):
    node.proc.start(30, "stray", cgroup=f"0::/kubepods/pod{uid_of('c')}\n", ppid=0)
    body = await succeeded(await http.get(PIDS))
    assert body["data"]["pods"] == body["pods"] and body["data"]["node_name"] == "n1"
    assert body["pods"][1:] == [
        {
            "pod_name": "b",
            "namespace": "ns-b",
            "pod_uid": uid_of("b"),
            "container_id": CONTAINER,
            "processes": [{"pid": 20, "command": "nginx", "ppid": 1, "container_id": CONTAINER}],
        },
        {
            "pod_name": "",
            "namespace": "",
            "pod_uid": uid_of("c"),
            "processes": [{"pid": 30, "command": "stray"}],
        },
    ]


def second(**fields):
    return json.dumps({"strategies": [{"pid": 1}, fields]}).encode()


BAD_BODIES = {
    "truncated": b"",
    "JSON is malformed": b"{'strategies': []}",
    "UTF-8": b'{"strategies": [{"name": "\xff"}]}',
    "nested too deeply": b'{"strategies": ' + b"[" * 100_000,
    "missing required field `strategies`": b"{}",
    "strategies[0]: expected an object": b'{"strategies": [7]}',
    "strategies[1] ('web'): command_regex: '(?=a)' is not valid RE2": second(
        name="web", command_regex="(?=a)"
    ),
    "strategies[1]: command_regex: '(a)\\\\1' is not valid": second(command_regex=r"(a)\1"),
    "pattern too large": second(command_regex=r"\pL{900}"),
    "limit of 256 characters": second(command_regex="a" * 257),
    "control character": second(command_regex="a\0"),
    "strategies[1]: unknown field 'commandRegex'": second(commandRegex="a"),
    "strategies[1]: selectors: expected a list": second(selectors={"app": "web"}),
    "strategies[1]: selectors[0]: '' is not a label key": second(selectors=[{"value": "a"}]),
    "'a b' is not a label value": second(selectors=[{"key": "a", "value": "a b"}]),
    "selectors[0]: value: expected text": second(selectors=[{"key": "a", "value": 1}]),
    "limit is 16": second(selectors=[{"key": "a"}] * 17),
    "strategies[1]: priority: expected": second(priority="high"),
    "strategies[1]: execution_time: expected": second(execution_time=2**64),
    "strategies[1]: pid: expected": second(pid=-1),
    "got True": second(pid=True),
    "name: expected up to 63": second(name="a b"),
    "limit is 100": json.dumps({"strategies": [{"pid": 1}] * 101}).encode(),
    "limit of 1048576 bytes": second(name="a" * 2**20),
}


@pytest.mark.parametrize("cause", BAD_BODIES)
async def test_a_bad_body_is_explained_and_changes_nothing(node, http, cause):
    node.save({"pid": 7})
    response = await http.post(STRATEGIES, data=io.BytesIO(BAD_BODIES[cause]))
    assert cause in await refusal(response, 400)
    assert await node.pids() == [7]


async def test_strategies_that_cannot_be_saved_are_not_taken(node, http):
    (node.folder / "local-strategies.json").mkdir()
    response = await http.post(STRATEGIES, json={"strategies": [{"pid": 1}]})
    assert "cannot write" in await refusal(response, 500)
    assert await node.pids() == []


async def test_an_unreadable_proc_is_a_failure_not_an_empty_list(node, http):
    node.proc.path.rename(node.folder / "elsewhere")
    assert "cannot read" in await refusal(await http.get(STRATEGIES), 500)


async def test_an_unknown_route_answers_in_the_same_form(http):
    assert await refusal(await http.get("/api/v2"), 404) == "not found"
