"""Reaching PostgreSQL: the URLs that the real psql takes, the encoding, and connections that end while idle."""

import asyncio
import os
import re
import socket
import subprocess
from urllib.parse import quote

import pytest
from sqlalchemy import text

from nodeward_controller.clock import Clock
from nodeward_controller.config import parse_database
from nodeward_controller.store import database as databases
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import Postgres, StoreError, open_database
from nodeward_controller.store.store import Store
from tests.rigs.half_open import Relay
from tests.rigs.pki import Pki
from tests.rigs.postgres import Postgres as PostgresServer
from tests.rigs.tools import CONDA_REMEDY, missing, need
from tests.rigs.waiting import eventually, eventually_async

SESSION = """SELECT current_user, current_database(), current_setting('work_mem'), ssl::text
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    (pki := Pki(tmp_path_factory.mktemp("pki") / "pki")).run("init", "--broker=127.0.0.1", "--api=127.0.0.1")
    return pki.path / "controller"


@pytest.fixture(scope="module")
def postgres(authority):
    with PostgresServer(tls=(authority / "api.crt", authority / "api.key")) as server:
        server.sql("CREATE USER plus PASSWORD 'a+b c' IN ROLE nodeward")
        server.sql("CREATE DATABASE nw OWNER nodeward")
        yield server


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def need_a_psql_that_knows(url):
    if re.search("load_balance_hosts|require_auth|sslrootcert=system", url):
        version = subprocess.run([need("psql"), "--version"], capture_output=True, text=True, check=True).stdout
        if int(re.search(r"\d+", version)[0]) < 16:
            missing("psql 16 or later", CONDA_REMEDY)


def psql(url):
    done = subprocess.run([need("psql"), "-XAtw", "-c", SESSION, url], capture_output=True, text=True, timeout=60)
    return done.stderr if done.returncode else done.stdout.strip()


async def ours(url):
    async with open_database(parse_database(url)) as engine, engine.connect() as connection:
        return "|".join((await connection.execute(text(SESSION))).one())


ME, HERE = "nodeward:hunter2", "127.0.0.1:{port}"
USUAL = "nodeward|nw|4MB|true"
URLS = {
    f"{ME}@{HERE}/nw?connect_timeout=10&channel_binding=prefer&gssencmode=disable": USUAL,
    f"{ME}@{HERE}/nw?keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000": USUAL,
    f"{ME}@{HERE}/nw?application_name=a&fallback_application_name=b&client_encoding=LATIN1": USUAL,
    f"{ME}@{HERE}/nw?sslsni=1&sslcompression=0&load_balance_hosts=disable&keepalives=0&connect_timeout=0": USUAL,
    f"{ME}@{HERE}/nw?options=-c%20work_mem%3D7MB&sslmode=disable": "nodeward|nw|7MB|false",
    f"{ME}@{HERE}/nw?sslmode=disable&ssl=true": USUAL,
    f"{ME}@{HERE}/nw?sslmode=verify-full&sslrootcert={{ca}}": USUAL,
    f"{ME}@{HERE}/nw?sslrootcert=system": USUAL,
    f"{HERE}/nw?user=plus&password=a+b%20c": "plus|nw|4MB|true",
    "other:wrong@127.0.0.1:{closed}/postgres?port={port}&user=nodeward&password=hunter2&dbname=nw": USUAL,
    f"{ME}@:{{port}}/nw?hostaddr=127.0.0.1": USUAL,
    f"{ME}@127.0.0.1:{{closed}},127.0.0.1:{{silent}},{HERE}/nw?connect_timeout=2&target_session_attrs=primary": USUAL,
    "admin@{socket}:{port}/postgres": "admin|postgres|4MB|false",
}


@pytest.mark.parametrize("url", URLS)
async def test_a_url_leads_to_the_same_session_as_it_does_for_psql(postgres, authority, url, monkeypatch):
    need_a_psql_that_knows(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca := authority / "ca.crt"))
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        ports = {"port": postgres.port, "closed": closed.getsockname()[1], "silent": silent.getsockname()[1]}
        whole = "postgresql://" + url.format(ca=ca, socket=quote(str(postgres.sockets), safe=""), **ports)
        assert await asyncio.gather(ours(whole), asyncio.to_thread(psql, whole)) == [URLS[url]] * 2


@pytest.mark.parametrize(
    "parameter",
    [
        "channel_binding=require",
        "require_auth=scram-sha-256",
        "hostaddr=127.0.0.1",
        "sslsni=0",
        "load_balance_hosts=random",
        "sslcrldir=/nowhere",
    ],
)
def test_what_psql_can_do_and_we_cannot_is_refused_by_name(postgres, parameter):
    url = f"postgresql://{ME}@127.0.0.1:{postgres.port}/nw?{parameter}"
    need_a_psql_that_knows(url)
    assert psql(url) == USUAL
    with pytest.raises(ValueError, match=f"parameter {parameter.partition('=')[0]} "):
        parse_database(url)


@pytest.mark.parametrize(
    "parameter",
    ["connect_timeout=soon", "keepalives_idle=99999999999", "port=1,2", "port=99999", "colour=red", "sslmode=yes"],
)
async def test_a_parameter_that_psql_refuses_is_refused_by_name(postgres, parameter):
    url = f"postgresql://{ME}@127.0.0.1:{postgres.port}/nw?{parameter}"
    assert "error" in psql(url)
    with pytest.raises((ValueError, StoreError), match=parameter.partition("=")[0]):
        await ours(url)


async def test_the_systems_authorities_are_a_demand_to_verify(postgres):
    url = f"postgresql://{ME}@127.0.0.1:{postgres.port}/nw?sslrootcert=system"
    need_a_psql_that_knows(url)
    assert "certificate verify failed" in psql(url)
    with pytest.raises((StoreError, ValueError), match=r"certificate verify failed|no bundle"):
        await ours(url)


async def test_keepalives_are_set_and_the_name_that_a_takeover_looks_for_stays(postgres):
    query = "keepalives_idle=31&application_name=theirs&options=-c%20application_name%3Dtheirs"
    database = Postgres(f"{postgres.new_database()}?{query}")
    async with open_database(database, session="ours") as engine, engine.connect() as connection:
        assert await connection.scalar(text("SHOW application_name")) == "ours"
        tcp = (await connection.get_raw_connection()).driver_connection._transport.get_extra_info("socket")
        assert tcp.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 31


async def test_a_database_that_cannot_hold_every_character_is_refused_untouched(postgres):
    url = postgres.new_database(encoding="LATIN1")
    with pytest.raises(StoreError, match=r"has the encoding LATIN1.*createdb"):
        await ours(url)
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", url) == "0"


async def test_a_database_with_no_encoding_holds_every_character(postgres):
    async with open_database(Postgres(postgres.new_database(encoding="SQL_ASCII"))) as engine:
        writing = asyncio.create_task((store := Store(engine, Clock())).run())
        await store.commit(Changes(ledgers={"racks": "é 故障"}))
        assert await store.ledger("racks") == "é 故障"
        writing.cancel()
        await asyncio.wait([writing])


@pytest.mark.parametrize("noticed", [False, True], ids=["just now", "a while ago"])
@pytest.mark.parametrize("by", ["the server", "FIN", "RST"])
async def test_connections_that_were_closed_while_idle_fail_no_call(postgres, by, noticed):
    url = postgres.new_database()
    ending = f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{url.rpartition('/')[2]}'"
    with Relay(postgres.port) as relay:
        relay.resets = by == "RST"
        async with open_database(Postgres(url.replace(f":{postgres.port}/", f":{relay.port}/"))) as engine:
            store = Store(engine, Clock())
            await asyncio.gather(*(store.tokens() for _ in range(3)))
            if by == "the server":
                postgres.sql(ending)
            else:
                relay.idle_timeout = 0
            if noticed:
                await eventually_async(lambda: not relay.connections)
            else:
                eventually(lambda: not relay.connections)  # the event loop stands still meanwhile
            relay.idle_timeout = 60
            assert await asyncio.gather(*(store.tokens() for _ in range(3))) == [[]] * 3


async def test_a_connection_that_a_firewall_forgot_while_idle_fails_no_call(postgres, monkeypatch):
    monkeypatch.setattr(databases, "_PING_TIMEOUT", 2.0)
    with Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        async with open_database(Postgres(url)) as engine:
            relay.cut()
            await eventually_async(lambda: not relay.connections)
            relay.mend()
            assert await asyncio.wait_for(Store(engine, Clock()).tokens(), 20) == []
