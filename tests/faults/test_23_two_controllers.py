"""Fault 23: of two controllers only one writes, and an empty or restored database uncordons and destroys nothing."""

import contextlib
import subprocess

import psutil
import pytest

from tests.rigs.agents import has_ended
from tests.rigs.causes import has
from tests.rigs.controller_pair import two_controllers
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.postgres import Postgres
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import AgentProvider
from tests.rigs.site import Site, evictions, pod_names
from tests.rigs.virtual.controller import document, gpu
from tests.rigs.waiting import eventually


@pytest.mark.parametrize(
    "harm", ["kill", pytest.param("freeze", marks=pytest.mark.slow), pytest.param("cut", marks=pytest.mark.slow)]
)
def test_a_standby_finishes_a_drain_and_the_old_leader_writes_nothing(harm, sandbox, kubernetes, broker, tmp_path):
    kubernetes.run_deployment("free", node="n1")
    kubernetes.run_deployment("guarded", node="n1")
    kubernetes.add_pdb("guarded")
    with (
        Postgres() as postgres,
        NetworkNamespace(sandbox) as netns,
        two_controllers(tmp_path, broker, kubernetes, postgres, netns) as (leader, standby),
    ):
        mark = kubernetes.audit.mark()
        drain = standby.order("drain", "n1", reason="asked of the standby")
        standby.operation_shows(drain, "disruption_budget", state="blocked")
        assert [each["state"] for each in standby.get("operations")["items"]] == ["blocked"]
        eventually(lambda: evictions(kubernetes, "free"))
        assert kubernetes.audit.writes("admin", since=mark) == []

        {"kill": leader.kill, "freeze": leader.freeze, "cut": lambda: netns.cut(postgres.port)}[harm]()
        eventually(lambda: len(standby.events("cluster.leader")) == 2, 60)
        mark = kubernetes.audit.mark()
        kubernetes.api("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/guarded")
        standby.wait_for(drain)
        assert pod_names(kubernetes, "n1") == set()
        standby.do("uncordon", "n1")
        kubernetes.run_deployment("later", node="n1")
        if harm == "cut":
            assert leader.request("POST", "clusters/prod/nodes/n2/cordon")[0] == 503

        netns.mend()
        leader.start().thaw()
        eventually(lambda: "stands by" in leader.cli("doctor").stdout, 90)
        assert leader.node("n1")["holds"] == []
        assert kubernetes.audit.writes("nodeward", since=mark) == []
        assert (kubernetes.cordoned("n1"), evictions(kubernetes, "later")) == (False, [])


@pytest.mark.slow
def test_controllers_share_the_clusters_and_each_answers_for_all(broker, tmp_path):
    tables = "[clusters.east]\n[clusters.west]\n"
    with (
        Postgres() as postgres,
        AgentProvider(tmp_path, broker, heartbeat="3s") as provider,
        contextlib.ExitStack() as stack,
    ):
        url, tables = postgres.new_database(), tables + provider.table()
        one = stack.enter_context(Site(tmp_path / "one", broker.url, tables, postgres=url))
        one.wait_until_ready("west")
        two = stack.enter_context(Site(tmp_path / "two", broker.url, tables, postgres=url))
        eventually(lambda: postgres.sql("SELECT count(DISTINCT holder) FROM leases", url) == "2", 60)

        one.wait_for(one.post("apply", document=document(gpu=1)))
        two.wait_for(two.post("clusters/train/pools/gpu/scale", count=2))
        secret = one.post("tokens", name="carol", role="viewer")["secret"]
        as_carol = {"user": None, "headers": {"Authorization": f"Bearer {secret}"}}
        eventually(lambda: two.request("GET", "clusters/east", **as_carol)[0] == 200)
        two.post("tokens/carol/revoke")
        eventually(lambda: one.request("GET", "whoami", **as_carol)[0] == 401)
        for each in (one, two):
            assert [cluster["name"] for cluster in each.get("clusters")["items"]] == ["east", "train", "west"]
            assert each.request("GET", "clusters/north")[0] == 404

        postgres.kill()
        eventually(lambda: one.request("GET", "/readyz")[0] == 503)
        postgres.start()
        eventually(lambda: one.request("GET", "clusters/train")[0] == 200, 60)
        assert two.stop() == 0
        one.shows("clusters/train", ready=True, billable=2)
        assert (provider.nodes(), one.events("agent.silent", "train")) == (gpu(1, 2), [])


def test_on_sqlite_a_second_controller_refuses_to_start_and_a_lost_database_uncordons_nothing(
    kubernetes, start_controller
):
    controller = start_controller()
    second = subprocess.run(controller.command, capture_output=True, text=True, timeout=60)
    assert (second.returncode, "another controller is using" in second.stderr) == (1, True)

    controller.do("cordon", "n1", hold="rma", reason="ticket 7")
    controller.forget_everything()
    controller.start()
    (hold,) = eventually(lambda: controller.wait_until_ready() and controller.node("n1")["holds"])
    assert (hold["name"], hold["reason"], hold["actor"], kubernetes.cordoned("n1")) == (
        "rma",
        "ticket 7",
        "alice",
        True,
    )


def test_a_restored_database_goes_on_with_nothing(broker, tmp_path):
    with AgentProvider(tmp_path, broker) as provider, Lab(tmp_path, broker, provider) as lab:
        lab.wait_for(lab.post("apply", document=document(gpu=2)))
        provider.hang("destroy")
        scaling = lab.post("clusters/train/pools/gpu/scale", count=1)
        provider.wait_until_hung()
        assert lab.tool("backup", tmp_path / "backup.db").returncode == 0
        calls = psutil.Process(lab.pid).children(recursive=True)
        lab.forget_everything()
        eventually(lambda: all(has_ended(call.pid) for call in calls))  # they outlive it by a moment
        provider.release()

        assert lab.tool("restore", tmp_path / "backup.db").returncode == 0
        lists = len(provider.calls("list"))
        assert has(lab.start().operation(scaling)["cause"], "restored")
        lab.shows("clusters/train/pools/gpu", status="running", node_count=2)
        eventually(lambda: len(provider.calls("list")) > lists + 1)
        assert (provider.nodes(), len(provider.calls("destroy"))) == (gpu(1, 2), 1)
        assert lab.events("database.restored", "train")
