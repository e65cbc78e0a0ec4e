"""A node's credential changes no other node's record: what `nodeward pki` makes, on real Mosquitto over mutual TLS."""

import asyncio
import contextlib
import logging
import shutil
import signal
from datetime import timedelta

import pytest

from nodeward.pki.folder import open_folder
from nodeward_common.mqtt import link as link_module
from nodeward_common.mqtt.link import BrokerConfig, Link
from nodeward_common.protocol import topics
from tests.rigs.agents import agent_daemon, script_table, write_config
from tests.rigs.mqtt_client import client, heard_before
from tests.rigs.pki import Pki, use_credentials
from tests.rigs.site import Site
from tests.rigs.waiting import eventually, eventually_async

A, B = "a.rack1.example.com", "b.rack1.example.com"
# As long as a name can be, and alike but for the last letter.
LONG_A, LONG_B = (".".join(["x" * 62] * 4) + f".{letter}" for letter in "ab")


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    pki = Pki(tmp_path_factory.mktemp("credentials") / "pki")
    pki.run("issue", A, B, LONG_A, LONG_B, "stolen", "--cluster=prod")
    pki.run("issue", A, "--cluster=other")
    with open_folder(pki.path) as folder:
        folder.issue([folder.ledger.entry("expired", "prod")], timedelta(days=-1))
    return pki


@pytest.fixture(scope="module")
def broker(pki):
    with pki.mosquitto() as broker:
        yield broker


@contextlib.asynccontextmanager
async def linked(url, files, node=A):
    """A link that publishes as an agent's does."""
    topic = topics.state("prod", node)
    subscriptions = [topics.requests("prod", node)]
    link = Link(BrokerConfig(url=url, **files), client_id=node, subscriptions=subscriptions, will=(topic, b"gone"))

    async def converse(connection):
        while True:
            await connection.publish(topic, b"here")
            await asyncio.sleep(0.1)

    task = asyncio.create_task(link.run(converse, print))
    try:
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize(("us", "them"), [(A, B), (LONG_A, LONG_B)], ids=["dotted", "long"])
async def test_a_node_cannot_speak_for_another_read_its_commands_or_pose_as_the_controller(pki, broker, us, them):
    ours, theirs = ("prod", us), ("prod", them)
    async with (
        client(broker, pki.controller()) as controller,
        client(broker, pki.node(them)) as other,
        client(broker, pki.node(us), username="nodeward-controller") as node,
    ):
        for each in (controller, other, node):
            await each.subscribe([("#", 0), ("$SYS/#", 0)])

        # QoS 1 returns once the broker has dealt with a message, so the last one sent is the last one heard.
        forged = [topics.state(*theirs), topics.state("other", us), topics.requests(*theirs), topics.requests(*ours)]
        for topic in (*forged, topics.echo("any")):
            await node.publish(topic, b"forged", qos=1)
        await controller.publish(topics.requests(*theirs), b"secret", qos=1)
        await other.publish(topics.state(*theirs), b"secret", qos=1)
        await node.publish(topics.state(*ours), b"honest", qos=1)
        for topic in (topics.requests(*ours), topics.requests(*theirs), topics.echo("any")):
            await controller.publish(topic, b"last", qos=1)

        assert await heard_before(node, b"last") == [topics.state(*ours)]
        assert await heard_before(other, b"last") == [topics.requests(*theirs), topics.state(*theirs)]
        assert await heard_before(controller, b"last") == [topics.state(*theirs), topics.state(*ours)]


def test_real_agents_report_and_one_with_anothers_certificate_changes_nothing(pki, broker, tmp_path):
    def agent(folder, node, credentials, exit_code):
        (tmp_path / folder).mkdir()
        probe = script_table("probe", "sh", "-c", f"exit {exit_code}", settings="")
        config = write_config(tmp_path / folder, probe, broker=broker, top='cluster = "prod"\nheartbeat = 1', node=node)
        use_credentials(config, credentials)
        return agent_daemon(config)

    controller = Site(tmp_path, broker.url)
    use_credentials(controller.config, pki.controller())
    with (
        agent("impostor", B, pki.node(A), exit_code=2) as impostor,
        controller,
        agent("b", B, pki.node(B), exit_code=0) as honest,
        agent("long", LONG_A, pki.node(LONG_A), exit_code=2),
    ):
        eventually(lambda: "the broker's ACL probably drops them" in impostor.output(), timeout=90)
        assert "probe is fail" in impostor.output()
        controller.node_shows(LONG_A, "check_fails", quoting="probe", health="fail")
        controller.node_shows(B, status="running", health="ok")
        assert [event for event in controller.events() if event["node"] == B and "probe" in event["message"]] == []
        assert "ACL" not in honest.output()


async def test_an_absent_controller_is_not_blamed_on_the_acl(pki, broker, monkeypatch, caplog):
    monkeypatch.setattr(link_module, "_ANSWER_EXPECTED_IN", 0)
    caplog.set_level(logging.INFO)
    async with linked(broker.url, pki.node(A)), client(broker, pki.controller()) as controller:
        await eventually_async(lambda: "Is a controller running" in caplog.text)
        await controller.publish(topics.requests("prod", A), b"hello")
        await eventually_async(lambda: "a controller has answered" in caplog.text)


async def test_a_revoked_node_is_muted_by_a_reload_and_refused_when_it_comes_back(pki, broker, tmp_path):
    stolen = {key: shutil.copy(path, tmp_path) for key, path in pki.node("stolen").items()}
    async with client(broker, pki.controller()) as controller, client(broker, stolen) as thief:
        await controller.subscribe("#")
        pki.run("revoke", "stolen", "--cluster=prod")
        broker.send(signal.SIGHUP)
        await eventually_async(lambda: "Reloading config" in broker.output())
        await thief.publish(topics.state("prod", "stolen"), b"forged", qos=1)
        await controller.publish(topics.echo("any"), b"last")
        assert await heard_before(controller, b"last") == []
    async with linked(broker.url, stolen) as link:
        await eventually_async(lambda: "has been revoked" in link.problem)


async def test_each_tls_failure_is_explained(pki, broker, tmp_path, caplog):
    async def explained(url, files, saying):
        caplog.clear()
        async with linked(url, files):
            await eventually_async(lambda: saying in caplog.text)

    foreign, ours = Pki(tmp_path / "foreign", broker="elsewhere.example.com"), pki.node(A)
    trust = {"ca_file": ours["ca_file"]}
    brokers_own = {"cert_file": pki.path / "broker/broker.crt", "key_file": pki.path / "broker/broker.key"}
    await explained(broker.url, ours | {"ca_file": foreign.path / "ca.crt"}, "not signed by the CA in ca_file")
    await explained(broker.url, foreign.controller() | trust, "does not trust the CA that signed our cert_file")
    await explained(broker.url, trust, "wants a client certificate")
    await explained(broker.url, pki.node("expired"), "our cert_file, or the broker's revocation list, has expired")
    await explained(broker.url, trust | brokers_own, "not a client's certificate")
    await explained(broker.url.replace("mqtts", "mqtt"), {}, "does that port need mqtts://?")
    with foreign.mosquitto() as misnamed:
        await explained(misnamed.url, foreign.controller(), "the broker's certificate is for another name")
    with open_folder(foreign.path) as folder:
        folder.issue([folder.ledger.entry("broker").model_copy(update={"hosts": ["127.0.0.1"]})], timedelta(days=-1))
    with foreign.mosquitto() as lapsed:
        await explained(lapsed.url, foreign.controller(), "the broker's certificate or its CA has expired")
    with pytest.raises(ValueError, match="key_file is not the key"):
        BrokerConfig(url=broker.url, **ours | {"key_file": pki.node(B)["key_file"]})
