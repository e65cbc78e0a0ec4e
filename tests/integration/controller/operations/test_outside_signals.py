"""Other tools' verdicts, from the real API server, Slurm and Alertmanager to a cordon and back."""

import json

from tests.rigs.causes import has
from tests.rigs.site import evictions
from tests.rigs.waiting import eventually

QUICK = {"mode": "repair", "confirm_after": "300ms", "probation": "500ms", "max_held": 3, "max_new": 3}


def set_condition(kubernetes, node, kind, status, message=""):
    patch = {"status": {"conditions": [{"type": kind, "status": status, "reason": "Test", "message": message}]}}
    kubernetes.kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps(patch))


def verdict(kubernetes, node):
    return kubernetes.conditions(node).get("NodewardHealthy", {}).get("status")


def check_shows(controller, node, name, **fields):
    def found():
        (check,) = [each for each in controller.node(node)["checks"] if each["name"] == name] or [{}]
        assert fields.items() <= check.items(), check
        return check

    return eventually(found)


def stays_held(controller, node, check):
    """Automation has reviewed it, and has not begun its probation."""
    eventually(lambda: has(controller.node(node)["automation_cause"], "check_unknown", check=check))
    assert controller.holds(node) == ["auto"]


def test_a_node_with_no_agent_is_cordoned_for_a_condition_and_returns_when_it_clears(kubernetes, start_controller):
    conditions = {"KernelDeadlock": "True", "AcceleratedHardwareReady": "False"}
    controller = start_controller(kubernetes={"conditions": conditions}, automation=QUICK)
    kubernetes.run_deployment("web", 1, "n1")

    set_condition(kubernetes, "n3", "GpuNvlinkWatch", "True", "a link is down")
    set_condition(kubernetes, "n3", "AcceleratedHardwareReady", "True")
    set_condition(kubernetes, "n1", "KernelDeadlock", "True", "task dockerd is blocked")
    set_condition(kubernetes, "n2", "AcceleratedHardwareReady", "False")
    eventually(lambda: kubernetes.cordoned("n1") and kubernetes.cordoned("n2"))
    check_shows(controller, "n1", "KernelDeadlock", status="fail", source="kubernetes", fatal=False)
    check_shows(controller, "n3", "GpuNvlinkWatch", status="warn", message="a link is down")
    controller.node_shows("n3", status="running", holds=[], quoting="a link is down")
    eventually(lambda: verdict(kubernetes, "n1") == verdict(kubernetes, "n2") == "False")
    assert "(from kubernetes) task dockerd is blocked" in controller.cli("explain", "n1").stdout

    set_condition(kubernetes, "n2", "AcceleratedHardwareReady", "Unknown")
    set_condition(kubernetes, "n1", "KernelDeadlock", "False")
    eventually(lambda: not kubernetes.cordoned("n1"))
    eventually(lambda: verdict(kubernetes, "n1") == "True")
    stays_held(controller, "n2", "AcceleratedHardwareReady")
    assert verdict(kubernetes, "n2") == "False"

    set_condition(kubernetes, "n2", "AcceleratedHardwareReady", "True")
    eventually(lambda: not kubernetes.cordoned("n2"))
    assert evictions(kubernetes) == []


def test_a_storm_of_alerts_keeps_to_the_budget(kubernetes, alertmanager, start_controller):
    nodes = [f"gpu{number:02}" for number in range(20)]
    for name in nodes:
        kubernetes.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    table = {"url": alertmanager.url, "poll_interval": "200ms"}
    controller = start_controller(alertmanager=table, automation=QUICK | {"max_held": "100%"})

    alertmanager.fire("DiskFull", "n1", nodeward=None)
    alertmanager.fire("NodeCondition", "n1", condition="NodewardHealthy")
    alertmanager.fire("GpuHot", *nodes, "ghost", summary="91 C")
    controller.cluster_shows("tripped")
    eventually(lambda: sum(map(kubernetes.cordoned, nodes)) == 3)
    eventually(lambda: len(controller.get("clusters/prod/automation")["waiting"]) == 17)
    assert len(controller.events("hold.placed")) == 3
    assert controller.node("n1")["checks"] == []
    check_shows(controller, "gpu19", "GpuHot", status="fail", source="alertmanager", message="91 C")

    metrics = controller.metrics()
    assert metrics["failing_checks", "GpuHot", "prod"] == 20
    assert metrics["unmatched_signals", "prod", "alertmanager"] == metrics["source_up", "prod", "alertmanager"] == 1
    assert "1 signal about no known node, such as ghost" in controller.cli("problems").stderr
    found = [
        (each["status"], each["message"]) for each in controller.get("doctor")["items"] if each["area"] == "signals"
    ]
    assert [status for status, _ in found] == ["ok", "warn"]
    assert found[1][1].endswith("ghost")


def test_an_alert_keeps_its_hold_while_it_is_silenced_or_cannot_be_read(slurm, alertmanager, start_controller):
    table = {"url": alertmanager.url, "poll_interval": "200ms", "watchdog": "Watchdog"}
    alertmanager.fire("Watchdog", nodeward=None)
    controller = start_controller(alertmanager=table, automation=QUICK)
    alertmanager.fire("GpuHot", "n1")
    alertmanager.fire("FanFailed", "n2")
    eventually(lambda: "DRAIN" in slurm.state("n1") & slurm.state("n2"))

    alertmanager.silence("GpuHot")
    stays_held(controller, "n1", "GpuHot")
    alertmanager.fire("GpuHot", "n3")
    check_shows(controller, "n3", "GpuHot", status="unknown", was_failing=False)
    alertmanager.resolve("GpuHot", "n1")
    eventually(lambda: "DRAIN" not in slurm.state("n1"))

    alertmanager.kill()
    controller.stop()
    controller.start().cluster_shows("alertmanager", quoting="cannot be reached")
    stays_held(controller, "n2", "FanFailed")
    alertmanager.start()  # with no memory of any alert
    controller.cluster_shows("alertmanager", quoting="Watchdog is not firing")
    stays_held(controller, "n2", "FanFailed")
    alertmanager.fire("Watchdog", nodeward=None)
    eventually(lambda: "DRAIN" not in slurm.state("n2"))
    assert {each["node"] for each in controller.events("hold.placed")} == {"n1", "n2"}


def test_a_drain_that_is_handed_over_is_a_check_and_stays_its_tools_to_lift(slurm, start_controller):
    automation = QUICK | {"probation": "1h"}
    controller = start_controller(slurm={"reasons": {"nhc": "^NHC:", "ours": "^nodeward"}}, automation=automation)
    slurm.drain("n1", "NHC: check_fs_mount: /scratch is not mounted")
    slurm.drain("n2", "bob: not NHC: new DIMM")

    eventually(lambda: controller.holds("n1") == ["auto"])
    check_shows(controller, "n1", "nhc", source="slurm", message="NHC: check_fs_mount: /scratch is not mounted")
    slurm.wait_for_reads()
    assert slurm.reason("n1").startswith("NHC:")
    assert controller.node("n1")["claims"] == []
    other = controller.node("n2")
    assert (other["checks"], other["holds"], other["claims"][0]["kind"]) == ([], [], "cordon")

    slurm.scontrol("update", "NodeName=n1", "State=RESUME")
    eventually(lambda: "DRAIN" in slurm.state("n1") and slurm.reason("n1") == "nodeward: nhc: the check fails [auto]")
    slurm.wait_for_reads()
    eventually(lambda: has(controller.node("n1")["automation_cause"], "on_probation"))
    assert controller.node("n1")["checks"] == []
    assert not controller.events("hold.lifted")
    assert "DRAIN" in slurm.state("n2")


def test_a_result_that_expires_does_not_open_its_node(slurm, start_controller):
    controller = start_controller(automation=QUICK)
    order = ("check", "set", "n1", "bmc", "--status", "fail", "--message", "PSU 2\x1b[2J; password=hunter22")
    assert controller.cli(*order).stdout == "set bmc to fail on n1\n"
    eventually(lambda: "DRAIN" in slurm.state("n1"))
    assert slurm.reason("n1") == "nodeward: bmc: the check fails [auto]"
    message = check_shows(controller, "n1", "bmc", source="api", status="fail")["message"]
    assert message.startswith(r"PSU 2\x1b[2J")
    assert "hunter22" not in message

    assert controller.post("clusters/prod/nodes/n1/checks/bmc", status="fail", ttl="200ms")["nodes"] == ["n1"]
    controller.kill()
    controller.start()
    stays_held(controller, "n1", "bmc")
    assert "DRAIN" in slurm.state("n1")
    assert "nodeward check unset n1 bmc" in controller.cli("problems").stdout

    for name, body, status in [
        ("gpu", {"status": "ok"}, 409),
        ("a%20b", {"status": "ok"}, 400),
        ("bmc", {"status": "unknown"}, 400),
        ("bmc", {"status": "ok", "fatal": True}, 400),
        ("bmc", {"status": "ok", "dry_run": True}, 400),
        ("bmc", {"status": "ok", "ttl": 0}, 400),
        ("bcm/unset", {}, 404),
    ]:
        assert controller.request("POST", f"clusters/prod/nodes/n1/checks/{name}", body)[0] == status, (name, body)

    removed = controller.cli("check", "unset", "n[1-3]", "bmc", "--json")
    assert json.loads(removed.stdout) == {"check": "bmc", "nodes": ["n1"]}
    eventually(lambda: "DRAIN" not in slurm.state("n1"))
