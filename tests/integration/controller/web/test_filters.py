"""A filter that names nothing known is an error, and never an empty answer that looks true."""

import pytest

from nodeward import Client
from nodeward.errors import Invalid, NotFound
from nodeward_controller.model.history.events import KINDS
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.waiting import eventually

NODES = ["gpu01", "gpu02", "gpu03"]


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filters")
    with Mosquitto(folder) as broker, Controller(folder, broker.url) as controller, Fleet(broker.url, NODES):
        eventually(lambda: controller.cluster()["counts"]["running"] == len(NODES))
        yield controller


@pytest.fixture
def client(controller):
    return Client(controller.url, token="alice-token")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("clusters/prod/events?kind=evicted", 400, "did you mean write.evicted?"),
        ("clusters/prod/events?kind=", 400, "The kinds are agent.conflict"),
        ("clusters/prod/events/stream?kind=drain", 400, "The kinds are agent.conflict"),
        ("clusters/prod/events?node=GPU04", 404, "there is no node 'GPU04'"),
        ("clusters/prod/events?node=gpu[03-04]", 404, "there is no node 'gpu04'"),
        ("clusters/prod/events?node=gpu[1-", 400, "unbalanced brackets"),
        ("clusters/prod/events/stream?node=gpu3", 404, "did you mean gpu03?"),
        ("clusters/prod/events?actor=alise", 404, "there is no actor 'alise'"),
        ("clusters/prod/events?since=2030-01-02T00:00:00Z&until=2030-01-01T00:00:00Z", 400, "before"),
        ("clusters/prod/incidents?nodes=gpu[01-99]", 404, "there is no node 'gpu04'"),
        ("clusters/prod/incidents?serial=123", 404, "no GPU with the serial 123"),
        ("clusters/prod/gpus?serial=123", 404, "no GPU with the serial 123"),
        ("clusters/prod/nodes?pool=defualt", 404, "did you mean default?"),
        ("clusters/prod/nodes?rack=r9", 404, "there is no rack 'r9'"),
        ("clusters/prod/nodes?status=drained", 400, "cordoned"),
        ("clusters/prod/nodes?health=bad", 400, "fail"),
        ("clusters/prod/drift?pool=other", 404, "there is no pool 'other'"),
        ("clusters/prod/report?pool=other", 404, "there is no pool 'other'"),
        ("clusters/prod/report?rack=r9", 404, "there is no rack 'r9'"),
        ("clusters/prod/availability?pool=other", 404, "there is no pool 'other'"),
        ("clusters/prod/tests/gem/results", 404, "gem"),
        ("operations?cluster=prd", 404, "did you mean prod?"),
        ("operations?parent=op-0", 404, "there is no operation 'op-0'"),
    ],
)
def test_an_unknown_name_in_a_filter_is_an_error_that_names_it(controller, path, status, cause):
    got, problem = controller.request("GET", path)
    assert (got, cause in str(problem)) == (status, True), problem


def test_an_unknown_kind_lists_every_real_one_to_the_cli_the_client_and_the_config(controller, client):
    run = controller.cli("events", "--kind", "evicted")
    assert (run.returncode, run.stdout, [kind for kind in KINDS if kind not in run.stderr]) == (2, "", [])
    with pytest.raises(Invalid, match=r"write\.evicted"):
        client.follow_events(kind="evicted")
    (controller.config.parent / "hook.url").write_text("http://127.0.0.1:1/")
    controller.configure('[clusters.prod]\n[webhooks.hook]\nurl_file = "hook.url"\nevents = ["hold.place"]\n')
    checked = controller.tool("check")
    assert (checked.returncode, "did you mean hold.placed?" in checked.stderr) == (2, True), checked.stderr


def test_known_names_with_nothing_on_record_are_an_empty_answer(client):
    assert list(client.events(kind="write.evicted")) == list(client.events(actor="bob")) == []
    assert list(client.incidents("gpu[01-03]")) == []
    with pytest.raises(NotFound):
        list(client.incidents("gpu04"))


def test_the_node_filter_takes_a_hostlist_in_pages_and_in_the_stream(client):
    coming = client.follow_events(node="gpu[02-03]", kind="check.set", actor="alice")
    client.set_check(NODES, "fan", "ok")
    assert [next(coming).node for _ in range(2)] == ["gpu02", "gpu03"]
    assert [each.node for each in client.events(node="gpu[02-03]", kind="check.set")] == ["gpu03", "gpu02"]
    assert [each.node for each in client.events(node="GPU03", kind="check.set")] == ["gpu03"]
