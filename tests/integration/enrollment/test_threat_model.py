"""Each "cannot" of docs/security.md that no other test has, on servers that the test starts."""

import asyncio
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from cryptography import x509

from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.protocol import messages, topics
from tests.rigs.enrollment import JOIN_TOKEN, refusal
from tests.rigs.mqtt_client import client, heard_before
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

# As long as a name can be, and alike but for the last letter.
A, B = (".".join(["x" * 62] * 4) + f".{letter}" for letter in "ab")


async def test_an_enrolled_certificate_speaks_for_its_own_node_alone(new_site, pki, broker):
    with new_site(n1=A, n2=B) as site:
        ours, theirs = (site.enroll(name)[1] for name in (A, B))
    certificate = x509.load_pem_x509_certificate(ours["certificate"].encode())
    assert not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca, "though it asked to be"
    as_server = [
        need("openssl"),
        "verify",
        "-purpose",
        "sslserver",
        "-CAfile",
        site.ca_file,
        ours["files"]["cert_file"],
    ]
    assert b"unsuitable certificate purpose" in subprocess.run(as_server, capture_output=True).stderr

    async with (
        client(broker, pki.controller()) as controller,
        client(broker, theirs["files"]) as other,
        client(broker, ours["files"], username=topics.of_node("prod", B)) as node,
    ):
        for each in (controller, other, node):
            await each.subscribe([("#", 0), ("$SYS/#", 0)])
        forged = [topics.state("prod", B), topics.state("other", A), *(topics.requests("prod", n) for n in (A, B))]
        for topic in (*forged, topics.echo("any")):
            await node.publish(topic, b"forged", qos=1)
        await controller.publish(topics.requests("prod", B), b"secret", qos=1)
        await node.publish(topics.state("prod", A), b"honest", qos=1)
        for topic in (topics.requests("prod", A), topics.requests("prod", B), topics.echo("any")):
            await controller.publish(topic, b"last", qos=1)

        assert await heard_before(node, b"last") == [topics.state("prod", A)]
        assert await heard_before(other, b"last") == [topics.requests("prod", B)]
        assert await heard_before(controller, b"last") == [topics.state("prod", A)]

        pki.run("issue", A, "--cluster=prod")
        pki.run("revoke", A, "--cluster=prod")
        broker.send(signal.SIGHUP)
        eventually(lambda: "Reloading config" in broker.output())
        await node.publish(topics.state("prod", A), b"muted", qos=1)
        await controller.publish(topics.echo("any"), b"last")
        assert await heard_before(controller, b"last") == []


def test_what_a_join_token_a_stranger_and_the_brokers_client_cannot_do(new_site, pki):
    with new_site() as site:
        assert refusal(site.enroll("n1", source="127.0.0.2")) == (403, "other_address")
        for name in ("ALL", "N1", "n1.example.com"):
            assert refusal(site.enroll(name)) == (403, "not_listed")
        for bad in ({"csr": "junk"}, {"csr": "\udc80"}, {"cluster": "+"}, {"cluster": "prod/nodes/n2"}):
            assert site.enroll("n1", **bad)[0] == 400
        assert site.enroll("n1", csr="x" * 20_000)[0] == 413
        assert site.request("GET", "whoami", headers={"Authorization": f"Bearer {JOIN_TOKEN}"})[0] == 401

        pki.run("issue", "n3", "--cluster=prod")
        pki.run("revoke", "n3", "--cluster=prod")
        assert refusal(site.enroll("n3")) == (403, "revoked")

        tls = BrokerConfig(url="mqtts://127.0.0.1", **pki.controller()).tls_context()
        with tls.wrap_socket(socket.create_connection((site.host, site.port)), server_hostname=site.host) as api:
            api.sendall(b"GET /api/v1/clusters HTTP/1.0\r\n\r\n")
            assert b" 401 " in api.recv(100)

        with ThreadPoolExecutor(8) as pool:
            guesses = list(pool.map(lambda n: site.enroll("n1", f"guess-{n}", source="127.0.0.3")[0], range(80)))
        assert set(guesses) == {401, 429}
        assert guesses.count(401) >= 30
        assert [site.enroll("n2")[0] for _ in range(21)] == [200] * 20 + [429]
        assert site.enroll("n1")[0] == 200

        assert site.get("whoami")["name"] == "root"
        assert {site.request("GET", "whoami", user=f"guess-{n}")[0] for n in range(80)} == {401, 429}
        assert site.get("whoami")["name"] == "root"
        assert JOIN_TOKEN not in site.output()


def test_a_job_cannot_read_the_key_nor_a_token_run_a_command_nor_a_node_choose_its_pool(new_site, broker, tmp_path):
    with new_site() as site:
        with site.agent(tmp_path / "n1", "n1"):
            site.agent_is("n1", "reporting")
            eventually((tmp_path / "n1/state/report.json").exists)
            # From within the state folder, so that only the agent's own modes stand in the way.
            as_job = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": tmp_path / "n1/state"}
            read = [
                subprocess.run(["cat", each], capture_output=True, **as_job)
                for each in ("report.json", "enrollment/node.pem")
            ]
            assert [each.returncode for each in read] == [0, 1]

            answers = [
                refusal(site.request("POST", "clusters/prod/roll", {"nodes": ["n1"], "action": action}))
                for action in (f"touch {tmp_path}/ran", "true")
            ]
            assert answers == [(400, None), (409, "action_not_offered")]
            pool = site.node("n1")["pool"]
        assert not (tmp_path / "ran").exists()
        asyncio.run(report_with(site, broker, pool="mine", labels={"pool": "mine"}))
        assert (site.node("n1")["pool"], site.node("n1")["agent"]["version"]) == (pool, "claims")


async def report_with(site, broker, **claims):
    """Answer the controller as n1, with further fields."""
    stamp = {"boot_id": "b", "run_id": "r", "uptime": 1, "interval": 60, "revision": 1}
    report = messages.Report(**stamp, seq=1, agent_version="claims", checks=())
    async with client(broker, site.enroll("n1")[1]["files"]) as node:
        await node.subscribe(topics.requests("prod", "n1"))
        await node.publish(topics.state("prod", "n1"), messages.encode(report))
        async with asyncio.timeout(30):
            asked = messages.decode_request((await anext(node.messages)).payload)
        answer = report.model_dump(mode="json") | {"seq": 2, "answers": asked.id} | claims
        await node.publish(topics.state("prod", "n1"), json.dumps(answer), qos=1)
        eventually(lambda: site.node("n1")["agent"]["version"] == "claims")
