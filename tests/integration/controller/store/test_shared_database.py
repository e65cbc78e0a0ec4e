"""Controllers that share a PostgreSQL: races between them, and a database that stops answering."""

import asyncio
import contextlib
import functools
import http.client
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from nodeward_controller.clock import Clock
from nodeward_controller.store import database as databases
from nodeward_controller.store import schema, transfer
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import Postgres, StoreError, open_database
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.store import Store
from nodeward_controller.web.server import ROUTES
from tests.rigs.half_open import Relay
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.pki import Pki
from tests.rigs.postgres import Postgres as PostgresServer
from tests.rigs.providers import AgentProvider
from tests.rigs.site import Site
from tests.rigs.virtual.controller import document
from tests.rigs.waiting import eventually, eventually_async


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@contextlib.asynccontextmanager
async def member(url, name):
    async with open_database(Postgres(url), session=name) as engine:
        lease_store = LeaseStore(engine, Clock(), name, f"http://{name}")
        async with lease_store.as_member(frozenset({"prod"}), adopted={}):
            yield lease_store, Store(engine, Clock(), lease_store)


async def test_a_lease_is_never_taken_from_a_member(postgres):
    url = postgres.new_database()
    async with member(url, "first") as (first, _):
        assert await first.take("prod")
        async with member(url, "second") as (second, _):
            assert not await second.take("prod")


async def test_beats_go_on_over_a_new_connection_when_the_old_ones_are_half_open(postgres, monkeypatch):
    monkeypatch.setattr("nodeward_controller.store.lease_store.TENURE", 1.0)
    with Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        async with member(url, "only") as (lease_store, store):
            await asyncio.gather(*(store.tokens() for _ in range(4)))  # so that the pool has spares
            beating = asyncio.create_task(lease_store.run())
            relay.cut()
            await eventually_async(lambda: not lease_store.is_sure)
            relay.mend()
            await eventually_async(lambda: lease_store.is_sure, 20)
            assert await asyncio.wait_for(store.tokens(), 20) == []
            beating.cancel()
            await asyncio.wait([beating])


async def test_the_locks_of_an_abandoned_transaction_lapse(postgres, monkeypatch):
    monkeypatch.setattr(databases, "_ABANDONED_AFTER", 2.0)
    database, row = Postgres(postgres.new_database()), schema.ledgers.insert().values(provider="racks", document="")
    async with open_database(database) as engine, engine.connect() as frozen:
        await frozen.execute(row)
        async with asyncio.timeout(20), engine.begin() as other:
            assert (await other.execute(row)).rowcount == 1
        await frozen.invalidate()


async def reading(store, cut_off):
    event.listen(store._engine.sync_engine, "rollback", lambda _: cut_off(), once=True)
    await store.tokens()


async def storing(store, cut_off):
    def statements(_dialect):
        cut_off()
        yield None

    await store._transact(SimpleNamespace(statements=statements))


async def locking(store, cut_off):
    async with store.alone("prod"):
        cut_off()
        await asyncio.Event().wait()


@pytest.mark.parametrize("work", [reading, storing, locking])
async def test_a_cancelled_task_does_not_wait_for_a_database_that_is_gone_to_roll_back(postgres, work):
    with Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        async with member(url, "only") as (_, store):

            def cut_off():
                relay.cut()
                task.cancel()

            task = asyncio.create_task(work(store, cut_off))
            await asyncio.wait([task], timeout=10)  # the rollback would time out after 30 s
            assert task.cancelled()
            relay.mend()
            assert await store.tokens() == []


@pytest.mark.parametrize("verb", ["backup", "restore"])
async def test_an_interrupted_copy_does_not_wait_for_a_database_that_is_gone(postgres, tmp_path, monkeypatch, verb):
    async def cut_off(*_):
        relay.cut()
        task.cancel()
        await asyncio.sleep(0)

    with Relay(postgres.port) as relay:
        database = Postgres(postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/"))
        async with open_database(database), open_database(backup := tmp_path / "old.db"):
            pass
        monkeypatch.setattr(transfer, "_go_on_counting", cut_off)
        new = tmp_path / "new.db"
        task = asyncio.create_task(
            transfer.back_up(database, new) if verb == "backup" else transfer.restore(backup, database, ["prod"])
        )
        await asyncio.wait([task], timeout=10)  # the rollback would time out after 30 s
        assert (task.cancelled(), new.exists()) == (True, False)


async def test_a_store_that_has_stopped_keeps_nobody_waiting(postgres):
    async with member(postgres.new_database(), "only") as (_, store):
        writing = asyncio.create_task(store.run())
        await store.commit(Changes())
        writing.cancel()
        await asyncio.wait([writing])
        with pytest.raises(StoreError, match="stopping"):
            await asyncio.wait_for(store.commit(Changes()), 5)


def test_systemd_hears_only_good_news_while_a_controller_rejoins_and_sigterm_works_with_no_database(
    postgres, broker, tmp_path
):
    with Relay(postgres.port) as relay, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0{tmp_path}"[:100])
        systemd.settimeout(30)
        env = {"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "900000"}
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        with Site(tmp_path / "one", broker.url, env=env, postgres=url) as controller:
            controller.wait_until_ready()
            postgres.sql("DELETE FROM controllers", url)
            heard = ""
            while "joining again" not in heard:
                heard = systemd.recv(1000).decode()
                assert "STOPPING" not in heard
            eventually(lambda: "epoch 2" in controller.output())
            controller.wait_until_ready()
            relay.cut()
            assert controller.stop(timeout=20) == 0  # the unit's TimeoutStopSec


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    """Over HTTPS. The first leads the cluster `prod` and the provider `lab`, and the second `other` and `west`."""
    folder, url = tmp_path_factory.mktemp("pair"), postgres.new_database()
    (pki := Pki(folder / "pki")).run("init", "--broker=127.0.0.1", "--api=127.0.0.1")
    files = pki.path / "controller"
    tables = f'[tls]\ncert_file = "{files}/api.crt"\nkey_file = "{files}/api.key"\nca_file = "{files}/ca.crt"\n'
    https = functools.partial(http.client.HTTPSConnection, context=ssl.create_default_context(cafile=files / "ca.crt"))
    with Mosquitto(folder) as broker, AgentProvider(folder, broker) as provider, contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(http.client, "HTTPConnection", https)
        tables += "[clusters.prod]\n" + provider.table("lab")
        one = stack.enter_context(Site(folder / "one", broker.url, tables, postgres=url))
        one.wait_until_ready()
        tables += '[clusters.west]\nprovider = "other"\n' + provider.table("other")
        two = stack.enter_context(Site(folder / "two", broker.url, tables, postgres=url))
        eventually(lambda: postgres.sql("SELECT count(holder) FROM leases", url) == "3")
        yield one, two, url


def test_every_route_of_a_cluster_answers_through_a_standby_as_it_does_on_the_leader(pair):
    leader, standby, _ = pair
    for route in ROUTES:
        if "{cluster}" in route.path and not route.path.endswith("/stream"):
            path = route.path.format(
                cluster="prod", node="n1", pool="gpu", check="gpu", incident=1, serial=1, test="burn"
            )
            direct, relayed = (each.request(route.method, path) for each in (leader, standby))
            assert direct[0] == relayed[0] < 500, (path, relayed)
            assert direct[0] == 200 or direct == relayed
    assert [cluster["name"] for cluster in standby.get("clusters")["items"]][:1] == ["prod"]
    assert standby.request("POST", "clusters/prod/automation/reset", user="vera")[0] == 403


def test_a_controller_answers_for_what_only_another_ones_config_has(pair):
    one, two, _ = pair
    one.wait_for(one.post("apply", document=document(gpu=0) | {"name": "theirs", "provider": "other"}))
    for name in ("theirs", "west"):
        assert one.get(f"clusters/{name}")["provider"] == two.get(f"clusters/{name}")["provider"] == "other"
    assert one.request("GET", "clusters/nowhere")[0] == 404
    assert one.request("POST", "apply", {"document": document(gpu=0) | {"provider": "nobody"}})[0] == 400


def test_an_idempotency_key_is_the_same_on_every_controller(pair):
    leader, standby, _ = pair
    order, key = {"document": document(gpu=0) | {"name": "run"}}, {"Idempotency-Key": "once"}
    first, again = (each.request("POST", "apply", order, headers=key)[1] for each in (standby, leader))
    assert first["id"] == again["id"] == standby.wait_for(first)["id"]


def test_of_two_controllers_only_one_gives_out_a_name(pair, postgres):
    one, two, url = pair
    dawdling = "BEGIN PERFORM pg_sleep(0.5); RETURN NEW; END"
    postgres.sql(f"CREATE FUNCTION slow() RETURNS trigger AS '{dawdling}' LANGUAGE plpgsql", url)

    def race(table, path, *bodies):
        postgres.sql(f"CREATE TRIGGER slow BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION slow()", url)
        with ThreadPoolExecutor() as threads:
            return sorted(threads.map(lambda each, body: each.request("POST", path, body)[0], (one, two), bodies))

    assert race("tokens", "tokens", *[{"name": "carol", "role": "viewer"}] * 2) == [200, 409]
    documents = [{"document": document(gpu=0) | {"provider": name}} for name in ("lab", "other")]
    assert race("cluster_intents", "apply", *documents) in ([202, 409], [202, 400])  # 400 if it came after
