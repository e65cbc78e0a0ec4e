"""The connection to the broker."""

import asyncio
import contextlib
import gc
import subprocess

import pytest
from pydantic import ValidationError

from nodeward_common.mqtt import link as link_module
from nodeward_common.mqtt.link import BrokerConfig, Link
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.nats import NatsServer
from tests.rigs.processes import free_port
from tests.rigs.store import running
from tests.rigs.tools import need
from tests.rigs.waiting import eventually_async


@contextlib.asynccontextmanager
async def chattering(**config):
    """A link that talks to itself without a pause, and what it has heard."""
    link = Link(BrokerConfig(**config), client_id="test", subscriptions=["echo"], longest_delay=1)
    heard = []

    async def converse(connection):
        while True:
            await connection.publish("echo", b"hello")

    task = asyncio.create_task(link.run(converse, heard.append))
    try:
        yield link, heard
    finally:
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled()


async def test_one_cancellation_always_ends_a_busy_link(broker):
    for turns in range(8):
        async with chattering(url=broker.url) as (_, heard):
            await eventually_async(lambda heard=heard: heard)
            for _ in range(turns):
                await asyncio.sleep(0)


async def test_a_broker_that_dies_leaves_no_error_in_the_log(broker, caplog):
    async with chattering(url=broker.url) as (link, heard):
        await eventually_async(lambda: heard)
        broker.kill()
        await eventually_async(lambda: "refused" in (link.problem or ""))
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_an_attempt_that_gets_no_greeting_closes_its_socket(monkeypatch):
    monkeypatch.setattr(link_module, "_REPLY_TIMEOUT", 3)  # with less, it might give up before it has spoken
    callers = asyncio.Queue()
    async with await asyncio.start_server(lambda *streams: callers.put_nowait(streams), "127.0.0.1") as mute:
        async with chattering(url=f"mqtt://127.0.0.1:{mute.sockets[0].getsockname()[1]}") as (link, _):
            reader, writer = await callers.get()
            async with asyncio.timeout(10):  # the library's keepalive would close it after 15 s
                assert b"MQTT" in await reader.read()
            writer.close()
            assert link.problem == "Operation timed out"
        while not callers.empty():
            callers.get_nowait()[1].close()


async def test_a_refused_password_is_named_and_a_mended_one_is_picked_up(tmp_path):
    subprocess.run([need("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "node", "right"], check=True)
    (password := tmp_path / "password").write_text("wrong\n")
    with Mosquitto(tmp_path, f"password_file {tmp_path}/users") as broker:
        async with chattering(url=broker.url, username="node", password_file=password) as (link, heard):
            await eventually_async(lambda: "Not authorized" in link.problem)
            password.write_text("right\n")
            await eventually_async(lambda: heard)


@pytest.mark.parametrize("trusted", [True, False])
async def test_tls_connects_only_to_a_broker_that_it_trusts(tmp_path, trusted):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    settings = f"certfile {cert}\nkeyfile {key}\ncafile {cert}\nrequire_certificate true\nuse_identity_as_username true"
    with Mosquitto(tmp_path, settings) as broker:
        files = {"ca_file": cert if trusted else None, "cert_file": cert, "key_file": key}
        async with chattering(url=broker.url.replace("mqtt", "mqtts"), **files) as (link, heard):
            await eventually_async(lambda: heard if trusted else "CERTIFICATE_VERIFY_FAILED" in link.problem)
            assert bool(heard) == trusted


async def test_an_idle_link_notices_a_frozen_broker_and_comes_back(broker, monkeypatch):
    monkeypatch.setattr(link_module, "_KEEPALIVE", 1)
    link = Link(BrokerConfig(url=broker.url), client_id="test", subscriptions=["echo"])
    task = asyncio.create_task(link.run(lambda _: asyncio.Event().wait(), print))
    await eventually_async(lambda: link.problem is None)
    broker.freeze()
    await eventually_async(lambda: link.problem == "the connection was lost")
    broker.thaw()
    await eventually_async(lambda: link.problem is None)
    task.cancel()
    await asyncio.wait([task])


async def test_dead_and_frozen_addresses_are_passed_over_without_a_pause(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(link_module, "_KEEPALIVE_WITH_SPARES", 1)
    monkeypatch.setattr(link_module.Backoff, "next_delay", lambda _: 3600)
    with Mosquitto(tmp_path) as spare:
        urls = [f"mqtt://127.0.0.1:{free_port()}", broker.url, spare.url]
        link = Link(BrokerConfig(url=urls), client_id="test", subscriptions=["echo"])
        task = asyncio.create_task(link.run(lambda _: asyncio.Event().wait(), print))
        await eventually_async(lambda: link.url == broker.url)
        broker.freeze()
        await eventually_async(lambda: link.url == spare.url)
    await eventually_async(lambda: link.problem == "the connection was lost")
    assert link.url == ", ".join(urls)
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ([], "at least one"),
        (["mqtts://a", "mqtt://b"], "would turn TLS off"),
        ("mqtt://a,mqtt://b", "go in a list"),
        (["mqtt://a", 1883], "an address in quotes"),
        (["mqtt://a", "b:1883"], "not 'b:1883'"),
        ("mqtt://a..b", "label empty"),
    ],
)
def test_a_bad_address_is_named(url, cause):
    with pytest.raises(ValidationError, match=cause):
        BrokerConfig(url=url)


async def test_a_refused_subscription_is_named(tmp_path):
    """Mosquitto grants every subscription and filters later; NATS refuses."""
    rights = 'authorization { users: [{user: node, password: secret, permissions: {subscribe: {deny: "echo"}}}] }'
    (password := tmp_path / "password").write_text("secret")
    with NatsServer(tmp_path, "alone", rights) as nats:
        async with chattering(url=nats.url, username="node", password_file=password) as (link, _):
            await eventually_async(lambda: link.problem == "its ACL refuses our subscription to echo")


async def test_a_burst_of_messages_of_every_size_arrives_whole_and_in_order(broker):
    sizes = [*range(115, 130), *range(16370, 16390), 0, 1, 70_000, 200_000, *[150] * 300]
    sent, heard = [bytes([number % 251]) * size for number, size in enumerate(sizes)], []

    async def converse(connection):
        for payload in sent:
            connection.send("echo", payload)
        await asyncio.Event().wait()

    link = Link(BrokerConfig(url=broker.url), client_id="test", subscriptions=["echo"])
    task = asyncio.create_task(link.run(converse, heard.append))
    await eventually_async(lambda: len(heard) >= len(sent))
    task.cancel()
    await asyncio.wait([task])
    assert heard == [("echo", payload, False) for payload in sent]


async def test_a_link_that_has_sent_everything_stops_waiting_to_write(broker):
    """A socket is nearly always writable, so the event loop would spin."""
    heard, writers = [], []

    async def converse(connection):
        for _ in range(20):
            connection.send("echo", b"sent")
            await connection.publish("echo", b"published")
        await eventually_async(lambda: len(heard) == 40)
        writers.append(asyncio.get_running_loop().remove_writer(connection._client._client.socket()))
        await asyncio.Event().wait()

    link = Link(BrokerConfig(url=broker.url), client_id="test", subscriptions=["echo"])
    async with running(link.run(converse, heard.append)):
        await eventually_async(lambda: writers)
    assert ([each.payload for each in heard], writers) == ([b"sent", b"published"] * 20, [False])
