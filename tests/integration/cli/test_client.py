"""The public Python client, as docs/python.md describes it, against one demo."""

import pickle
import re
import subprocess
import sys
from datetime import timedelta

import pytest

import nodeward
from nodeward import Client, Denied, Invalid, NotFound, OperationFailed, Refused, StillRunning, Unreachable, models
from tests.rigs import REPOSITORY
from tests.rigs.processes import free_port
from tests.rigs.shell import demo_shell
from tests.rigs.waiting import eventually

MANUAL = (REPOSITORY / "docs/python.md").read_text()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with demo_shell(tmp_path_factory.mktemp("home")) as shell:
        yield shell


@pytest.fixture
def client(shell):
    return Client(shell.env["NODEWARD_URL"], token=(shell.home / "state/nodeward/admin.token").read_text())


def test_the_manuals_example_runs_and_the_manual_names_all_that_is_public(shell):
    example = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-c", example], env=shell.env, capture_output=True, text=True, timeout=120)
    assert done.stdout.endswith("gpu03 is schedulable\n"), done.stderr

    internal = {"get", "post", "each", "stream", "order", "within", "cluster_name", "operation_within"}
    methods = {name for name in dir(Client) if not name.startswith("_")} - internal
    assert [
        name for name in (*methods, *nodeward.__all__, *models.__all__) if not re.search(rf"`{name}[`(]", MANUAL)
    ] == []


def test_reads_return_models(client):
    assert [each.name for each in client.clusters()] == [client.cluster().name] == ["demo"]
    assert {"h100", "cpu"} <= {pool.name for pool in client.pools()}
    assert [node.name for node in client.nodes(["gpu[15-16]", "cpu01"], pool="h100")] == ["gpu15", "gpu16"]
    assert client.node("gpu16").status is models.NodeStatus.RUNNING
    assert {each.action for each in client.workloads("gpu16")} >= {"evict"}
    assert sum(each.billable for each in client.billing() if each.pool == "h100") == 16
    assert [each.pool for each in client.report(since="1h", pool="cpu").pools] == ["cpu"]
    assert client.dry_run.repair("gpu16", rung="reboot").kind == "repair"
    assert client.whoami() == models.Identity(name="admin", role="admin")
    assert len(list(client.events(limit=3))) == 3
    assert list(client.events(node="gpu16", since=timedelta(0))) == []


def test_a_change_can_be_previewed_repeated_and_followed(client):
    coming = client.follow_events(node="gpu05", kind="hold.placed")
    nodes = client.nodes("gpu[05-06]")
    assert [each.node for each in client.dry_run.cordon(nodes).nodes] == ["gpu05", "gpu06"]
    assert client.node("gpu05").holds == []

    order = {"reason": "firmware", "hold": "fw", "expires_in": timedelta(hours=1), "key": "ticket-1"}
    cordon = client.wait(client.cordon(nodes, **order))
    assert client.cordon(nodes, **order).id == cordon.id
    assert [round(hold.expires_in_seconds / 3600) for hold in client.holds() if hold.name == "fw"] == [1, 1]
    placed = next(coming)
    assert "firmware" in placed.message
    assert next(client.follow_events(after=placed.id - 1)) == placed

    assert list(client.wait(client.uncordon("gpu05")).still_held) == ["gpu05"]
    assert client.wait(client.uncordon(nodes, hold="fw")).still_held == {}


def test_a_cluster_is_made_resized_and_deleted(client):
    pools = [{"name": "a", "instance_type": "cpu", "count": 0}]
    client.cluster()
    client.wait(client.apply({"name": "train", "provider": "simulated", "pools": pools}))
    train = client.for_cluster("train")
    train.wait(train.add_pool("b", instance_type="cpu", count=0, max_count=1))
    assert train.dry_run.scale_pool("b", 1).changes == ["scale pool b from 0 to 1"]
    train.wait(train.delete_pool("b"))
    assert [pool.name for pool in train.pools()] == ["a"]
    assert client.cluster().name == "demo"
    client.wait(client.delete_cluster("train"))
    with pytest.raises(NotFound):
        train.cluster()


def test_each_way_to_fail_has_its_own_exception(client):
    with pytest.raises(NotFound, match="did you mean gpu07"):
        client.cordon("gpu7")
    with pytest.raises(NotFound, match="there is no node 'far-away-"):  # more than one request line can hold
        client.nodes(f"far-away-{number}-x{number}" for number in range(3000))
    for nothing in ([], "", ["gpu01", " "]):
        with pytest.raises(Invalid, match="empty"):
            client.drain(nothing)
    with pytest.raises(Invalid, match="not a duration"):
        client.mute_check("gpu", "soon")
    with pytest.raises(Denied, match="needs the role operator"):
        Client(client.url, token=client.create_token("reader", "viewer").secret).cordon("gpu01")
    with pytest.raises(Unreachable, match="Connection refused"):
        Client(f"http://127.0.0.1:{free_port()}", token="none").clusters()
    with pytest.raises(Refused, match="cannot be cancelled"):
        client.cancel(client.wait(client.uncordon("gpu10")))


def test_a_wait_ends_by_its_timeout_or_ctrl_c_and_the_work_goes_on_until_cancelled(client, shell):
    shell.run("demo", "fault", "gpu12", "power", "--port", shell.env["DEMO_PORT"])
    stuck = client.clear("gpu12")  # it waits for an agent that has no power
    with pytest.raises(StillRunning) as waited:
        client.wait(stuck, timeout="200ms")
    assert pickle.loads(pickle.dumps(waited.value)).operation.id == stuck.id
    assert f"nodeward op show {stuck.id}" in shell.run("explain", "gpu12").stdout

    with shell.terminal("op", "wait", stuck.id) as terminal:
        terminal.wait_for("its agent")
        terminal.type("\x03")
        assert terminal.exit_code() == 4
        assert f"nodeward op cancel {stuck.id}" in terminal.screen
    assert stuck.id in [each.id for each in client.operations(finished=False)]

    client.cancel(stuck, reason="enough")
    with pytest.raises(OperationFailed, match="clear cancelled"):
        client.wait(stuck.id)


def test_a_list_of_nodes_has_their_gpus_and_findings_and_a_summary_has_no_such_field(client, shell):
    client.mute_check("kernel", "1h", nodes="gpu14", fatal=True)  # so that nothing mends it
    shell.run("demo", "fault", "gpu14", "xid", "--port", shell.env["DEMO_PORT"])
    (kernel,) = eventually(lambda: [each for each in client.nodes("gpu14")[0].checks if each.status == "fail"])
    assert [each.code for each in kernel.findings] == [79]
    (listed,) = shell.json("nodes", "gpu14")["items"]
    assert [each["serial"] for each in listed["gpus"]] == [each.serial for each in client.node("gpu14").gpus] != []
    assert [finding["code"] for check in listed["checks"] for finding in check["findings"]] == [79]
    (summary,) = client.node_summaries("gpu14")
    assert (hasattr(summary, "gpus"), hasattr(summary.checks[0], "findings")) == (False, False)
