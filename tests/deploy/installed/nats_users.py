"""What each NATS user cannot do."""

import asyncio
import json
import ssl

import nats
import pytest

from tests.builders import PODS, pod

NO_JETSTREAM_IN_THIS_ACCOUNT = 10039
FEED = "berth.decisions."


async def connected(system, user):
    errors = asyncio.Queue()
    connection = await nats.connect(
        f"tls://127.0.0.1:{system.bus.port}",
        user=user,
        password=system.passwords[f"nats-{user}"],
        tls=ssl.create_default_context(cafile=system.cert),
        error_cb=errors.put,
        inbox_prefix=f"_INBOX.{user}",
    )
    return connection, errors


async def log_info(system):
    admin, _ = await connected(system, "berth")
    jetstream = admin.jetstream()
    info = await jetstream.stream_info(await jetstream.find_stream_name_by_subject("berth.log.*"))
    await admin.close()
    return info


@pytest.mark.parametrize(
    ("user", "subject"),
    [
        ("node-watcher", "berth.log.decisions"),
        ("binder", "berth.log.cluster"),
        ("binder", "berth.decisions.bound.default"),
        ("binder", "$KV.berth_leases.scheduling-core"),
        ("scheduling-core", "$JS.API.STREAM.PURGE.{log}"),
        ("scheduling-core", "$JS.API.STREAM.UPDATE.BERTH_DECISIONS"),
        ("recorder", "berth.log.binds"),
        ("api", "$JS.API.STREAM.MSG.GET.{log}"),
        ("subscriber", "berth.log.decisions"),
    ],
)
async def test_a_user_is_kept_to_its_own_subjects(system, user, subject):
    stream = (await log_info(system)).config.name
    connection, errors = await connected(system, user)
    await connection.publish(subject.format(log=stream), b"{}")
    assert "permissions violation" in str(await asyncio.wait_for(errors.get(), 30))
    await connection.close()


def is_about(message, pod_name):
    return message.subject.startswith(FEED) and json.loads(message.data)["subject"] == pod_name


def is_own_advisory(message):
    """NATS tells an account of its own calls, some time after it has answered them."""
    return (
        message.subject == "$JS.EVENT.ADVISORY.API"
        and json.loads(message.data)["client"]["acc"] == "SUBSCRIBERS"
    )


async def test_a_subscriber_hears_the_feed_and_cannot_reach_the_log(system, history):
    stream = (await log_info(system)).config.name
    connection, _ = await connected(system, "subscriber")
    body = json.dumps({"stream_name": stream}).encode()
    for call in ("STREAM.INFO", "STREAM.PURGE", "CONSUMER.CREATE"):
        answer = await connection.request(f"$JS.API.{call}.{stream}", body, timeout=30)
        assert json.loads(answer.data)["error"]["err_code"] == NO_JETSTREAM_IN_THIS_ACCOUNT
    everything = await connection.subscribe(">")
    await connection.flush()
    system.kube.create(PODS, pod("heard", "64"))
    # The pod is in the log before it is in the feed, so a leak would be heard first.
    while not is_about(heard := await everything.next_msg(60), "default/heard"):
        assert heard.subject.startswith(FEED) or is_own_advisory(heard), heard
    assert heard.subject == f"{FEED}unschedulable.default"
    await connection.close()
