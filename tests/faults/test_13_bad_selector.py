"""An empty or mistyped selector."""

import pytest

from tests.rigs.controller import CLUSTER

VERBS = ("cordon", "drain", "uncordon", "adopt", "clear")

# The body of a request, the same on the command line, and what the error must say.
MISTAKES = [
    ({}, [], "no node is named"),
    ({"nodes": [""]}, [""], "empty"),
    ({"nodes": ["n1", " "]}, ["n1", " "], "empty"),
    ({"nodes": ["gpu[9-1]"]}, ["gpu[9-1]"], "9-1"),
    ({"nodes": ["n[1-"]}, ["n[1-"], "n[1-"),
    ({"nodes": ["ALL"]}, ["ALL"], "no node 'ALL'"),
    ({"nodes": ["n1", "n2", "n9"]}, ["n1", "n2", "n9"], "no node 'n9'"),
    ({"nodes": ["n[1-4]"]}, ["n[1-4]"], "no node 'n4'"),
    ({"pool": ""}, ["--pool", ""], "no pool ''"),
    ({"pool": "mian"}, ["--pool", "mian"], "did you mean main?"),
    ({"selector": ""}, ["-l", ""], "not a label selector"),
    ({"selector": "rack=nowhere"}, ["-l", "rack=nowhere"], "no node matches"),
]


@pytest.fixture
def controller(cluster, slurm_commands, start_controller):
    """It fails the test if anything was stored or written, beyond the hold that it places on n1."""
    controller = start_controller()
    cordon = controller.do("cordon", "n1")
    updates, before = slurm_commands.updates(), cluster.kubernetes.audit.mark()
    yield controller
    slurm_commands.wait_for_calls()
    assert [operation["id"] for operation in controller.get("operations")["items"]] == [cordon["id"]]
    assert [controller.holds(node) for node in cluster.nodes] == [["manual"], [], []]
    assert slurm_commands.updates() == updates
    assert [call for call in cluster.kubernetes.audit.writes(since=before) if call.resource != "events"] == []


def test_each_mistake_is_named_by_the_api_and_the_cli_and_nothing_is_written(controller):
    for body, arguments, complaint in MISTAKES:
        for verb in VERBS:
            status, problem = controller.request("POST", f"clusters/{CLUSTER}/{verb}", body)
            assert status in (400, 404), (verb, body)
            assert complaint in problem["detail"], (verb, body)
        done = controller.cli("drain", *arguments, "--yes")
        assert (done.returncode, done.stdout) == (2, ""), arguments
        assert complaint in done.stderr, arguments

    assert controller.request("POST", f"clusters/{CLUSTER}/drain", {"nodes": []})[0] == 400
    assert controller.request("POST", f"clusters/{CLUSTER}/drain", {"nodes": [], "pool": "main"})[0] == 400
    for name in ("ALL", "n9", "n%5B1-3%5D", "n1,n2"):
        assert controller.request("POST", f"clusters/{CLUSTER}/nodes/{name}/drain")[0] == 404, name
