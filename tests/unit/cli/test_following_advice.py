"""Whoever does just what `problems` and `explain` say, as soon as they say it, gets the node back."""

import json
import re
from functools import partial
from types import SimpleNamespace

import pytest

from nodeward.demo.scheduler import SimulatedScheduler
from nodeward.terminal import output
from nodeward_common.protocol.health import Status
from nodeward_controller.model.nodes.observations import Check
from tests.rigs.virtual.active_tests import BROKEN, FleetWithTests
from tests.rigs.virtual.controller import NAME
from tests.rigs.virtual.fleet import VirtualFleet
from tests.rigs.virtual.shell import VirtualShell

NEEDS_HANDS = re.compile(r"mend (it|what)|reset the GPU or reboot|check its power")
COMMAND = re.compile(r"(?:^|: )(nodeward .*)$")


class OnCall:
    """Follows the advice for n0, and touches the machine only when told to."""

    def __init__(self, shell: VirtualShell) -> None:
        self.shell, self.fleet = shell, shell.fleet
        self.ran: list[str] = []
        self.used_hands = False
        self.colleague_answers = True

    def read(self, command: str):
        code, printed = self.shell.run(f"nodeward {command} --cluster {NAME} --json")
        assert code == 0, printed
        return json.loads(printed)

    def problems(self) -> list[dict]:
        return self.read("problems")["items"]

    def step(self) -> str:
        step = self.read("explain n0")["next_step"]
        assert [each["next_step"] for each in self.problems() if "n0" in each["nodes"]] in ([], [step])
        return step or ""

    def follow(self) -> None:
        steps = []
        self.shell.finish(self.fleet.until(lambda: self.fleet.node("n0").status != "running"))
        while self.fleet.node("n0").status != "running" or self.fleet.node("n0").health != "ok":
            assert len(steps) < 60, list(dict.fromkeys(steps))
            steps.append(step := self.step())
            if NEEDS_HANDS.search(step):
                self._mend()
            if step.startswith("ask whoever cordoned it") and self.colleague_answers:
                self.shell.call(self.fleet.scheduler().claim, "n0", None)
            elif (command := COMMAND.search(step)) and "false alarm" not in step:
                self.run(command[1])
            self.shell.wait(len(steps) / 2)
        assert self.problems() == []

    def run(self, command: str) -> None:
        assert command.endswith(f" --cluster {NAME}")
        code, printed = self.shell.run(command)
        assert code == 0 or (code == 1 and "needs a person" in printed), (command, printed)
        self.ran.append(command.removeprefix("nodeward ").removesuffix(f" --cluster {NAME}"))

    def orders(self) -> list[str]:
        return [each for each in self.ran if not each.startswith("op ")]

    def _mend(self) -> None:
        assert self.problems()
        self.used_hands, agent = True, self.fleet.agents["n0"]
        getattr(self.fleet, "speeds", {}).clear()
        agent.heal()
        self.shell.call(agent.boot_soon)
        self.shell.wait(40)  # until the agent of the boot before counts as gone


@pytest.fixture
def on_call(request):
    def start(fleet=VirtualFleet, size=1, **automation) -> OnCall:
        shell = VirtualShell(partial(fleet, size, **automation), beside=("other",)).__enter__()
        request.addfinalizer(partial(shell.__exit__, None, None, None))
        return OnCall(shell)

    return start


def strike(person: OnCall, fault: str) -> None:
    fleet, agent = person.fleet, person.fleet.agents["n0"]
    match fault:
        case "xid":
            agent.break_down("kernel", "reboot", xid=79)
        case "xid with no actions":
            agent.offers = ()
            agent.break_down("kernel", xid=79)
        case "kubelet":
            agent.break_down("kubelet", "restart-kubelet")
        case "cable":
            agent.break_down("infiniband")
        case "site check":
            agent.break_down("filer")
        case "power" | "power with no BMC":
            fleet.can_reboot = fault == "power"
            fleet.manager.cluster.provider = fleet.spec
            person.shell.call(fleet.cut_power, "n0")


DRAIN, CORDON = "drain n0 --reason", "cordon n0 --reason"
REPAIR, UNCORDON, EXTERNAL = "repair n0", "uncordon n0 --hold manual", "uncordon n0 --external"


@pytest.mark.parametrize(
    ("fault", "mode", "orders", "hands"),
    [
        ("xid", "repair", [], False),
        ("xid", "cordon", [REPAIR], False),
        ("xid", "observe", [f"{DRAIN} 'Xid 79'", REPAIR, UNCORDON], False),
        ("xid with no actions", "repair", [REPAIR], True),
        ("xid with no actions", "drain", [], True),
        ("xid with no actions", "cordon", [f"{DRAIN} 'Xid 79'", UNCORDON], True),
        ("kubelet", "repair", [], False),
        ("kubelet", "drain", [REPAIR], False),
        ("kubelet", "observe", [f"{CORDON} kubelet", REPAIR, UNCORDON], False),
        ("cable", "repair", [REPAIR], True),
        ("cable", "cordon", [REPAIR, REPAIR], True),
        ("cable", "observe", [f"{DRAIN} infiniband", REPAIR, REPAIR, UNCORDON], True),
        ("site check", "repair", [], True),
        ("site check", "observe", [f"{CORDON} filer", UNCORDON], True),
        ("power", "repair", [], False),
        ("power", "cordon", [REPAIR], False),
        ("power", "observe", [f"{CORDON} 'node down'", REPAIR, UNCORDON], False),
        ("power with no BMC", "repair", [REPAIR], True),
        ("power with no BMC", "observe", [f"{CORDON} 'node down'", UNCORDON], True),
    ],
)
def test_each_faults_advice_brings_the_node_back_and_asks_for_hands_only_if_no_repair_works(
    on_call, fault, mode, orders, hands
):
    person = on_call(mode=mode)
    strike(person, fault)
    person.follow()
    assert (person.orders(), person.used_hands) == (orders, hands)


def test_a_result_that_was_set_is_unset_once_the_node_is_mended(on_call):
    person = on_call(mode="cordon")
    person.run(f"nodeward check set n0 fan --status fail --message stuck --cluster {NAME}")
    person.follow()
    assert person.orders()[1:] == ["check unset n0 fan"]


def test_a_failed_test_is_run_again_once_the_node_is_mended(on_call):
    person = on_call(FleetWithTests, mode="cordon", idle=True)
    person.fleet.speeds["n0"] = BROKEN
    assert person.shell.run(f"nodeward test run burn n0 --cluster {NAME}")[0] == 1
    person.follow()
    assert (person.orders(), person.used_hands) == (["test run burn n0"], True)


def test_an_untested_node_is_told_a_test_that_it_offers(on_call):
    person = on_call(FleetWithTests, mode="cordon", idle=True)
    person.shell.call(person.fleet.scheduler().change, "n0", untested=True)
    assert person.step().endswith(f"nodeward test run burn n0 --cluster {NAME}")


@pytest.mark.parametrize("obstacle", ["trip", "hold", "cordon", "budget"])
def test_a_repair_that_something_keeps_waiting_is_got_going_and_not_stopped(on_call, obstacle):
    person = on_call(max_held=0) if obstacle == "budget" else on_call()
    if obstacle == "trip":
        person.shell.finish(person.fleet.trip())
    elif obstacle == "hold":
        person.shell.finish(person.fleet.hold())
    elif obstacle == "cordon":
        person.shell.call(person.fleet.scheduler().claim, "n0")
    strike(person, "kubelet")
    person.shell.wait(10)
    person.follow()
    expected = {
        "trip": ["automation reset"],
        "hold": [REPAIR, UNCORDON],
        "cordon": [REPAIR],
        "budget": [REPAIR],
    }
    assert (person.orders(), person.used_hands) == (expected[obstacle], False)


@pytest.mark.parametrize("held", [False, True])
def test_a_cordon_whose_owner_does_not_answer_is_lifted_as_advised(on_call, held):
    person = on_call()
    person.colleague_answers = False
    if held:
        person.shell.finish(person.fleet.hold())
    person.shell.call(person.fleet.scheduler().claim, "n0")
    person.follow()
    assert (person.orders(), person.used_hands) == ([UNCORDON] * held + [EXTERNAL], False)
    assert person.fleet.scheduler().closed() == set()


def test_a_drain_that_another_tool_hands_over_is_lifted_once_the_node_is_mended(on_call, monkeypatch):
    monkeypatch.setattr(SimulatedScheduler, "name", "slurm")
    person = on_call(mode="cordon")
    drained = {"closed": True, "outside_cordon": "NHC: no /scratch"}
    person.shell.call(person.fleet.scheduler().change, "n0", signals=(Check("nhc", Status.FAIL, "NHC"),), **drained)
    person.shell.finish(person.fleet.stands("held"))
    command = f"nodeward {EXTERNAL} --cluster {NAME}"
    assert person.step() == f"mend what the nhc check reports; unless its tool lifts the drain, then: {command}"

    code, printed = person.shell.run(command)
    assert (code, "hold auto" in printed) == (3, True)  # automation releases its own hold after probation
    person.follow()
    assert (person.orders(), person.fleet.scheduler().closed()) == ([], set())


def test_an_uncordon_that_leaves_a_node_closed_prints_every_command_that_opens_it(on_call):
    person = on_call()
    person.shell.finish(person.fleet.hold())
    person.shell.finish(person.fleet.hold(name="rma"))
    person.shell.call(person.fleet.scheduler().claim, "n0")
    code, printed = person.shell.run(f"nodeward uncordon n0 --cluster {NAME}")
    for command in re.findall("`(nodeward .*?)`", printed):
        person.run(command)
    assert (code, person.orders()) == (3, ["uncordon n0 --hold rma", EXTERNAL])
    assert person.fleet.node("n0").status == "running"


def test_an_uncordon_of_an_untested_node_is_not_told_to_lift_a_cordon(on_call):
    person = on_call(FleetWithTests, mode="cordon", idle=True)
    person.shell.finish(person.fleet.hold())
    person.shell.call(person.fleet.scheduler().change, "n0", untested=True)
    code, printed = person.shell.run(f"nodeward uncordon n0 --cluster {NAME}")
    assert (code, COMMAND.search(printed)[1]) == (3, f"nodeward explain n0 --cluster {NAME}")


@pytest.mark.parametrize(("command", "needed"), [("context list", "--url"), ("pki init", "--broker")])
def test_a_hint_on_setting_up_works_as_printed(on_call, tmp_path, monkeypatch, command, needed):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shell = on_call().shell
    code, printed = shell.run(COMMAND.search(shell.run(f"nodeward {command}")[1])[1])
    assert (code, needed in printed) == (0, True)


def test_a_node_that_was_mended_stays_a_problem_until_its_repair_is_ordered(on_call):
    person = on_call()
    strike(person, "cable")
    person.shell.finish(person.fleet.stands("needs_person"))
    (broken,) = person.problems()
    person.fleet.agents["n0"].heal()
    person.shell.wait(120)

    (mended,) = person.problems()
    assert (mended["check"], mended["onset"]) == (broken["check"], broken["onset"])
    printed = person.shell.run(f"nodeward problems --cluster {NAME}")[1]
    assert printed.endswith(f"return it to service: nodeward repair n0 --cluster {NAME}\n")
    person.follow()
    assert (person.orders(), person.used_hands) == ([REPAIR], False)


@pytest.mark.parametrize(
    ("left", "order"), [("latched", "check clear n0"), ("in observe mode", "uncordon n0 --hold auto")]
)
def test_a_healthy_node_that_automation_will_never_release_is_a_problem(on_call, left, order):
    person = on_call(mode="cordon")
    strike(person, "xid" if left == "latched" else "kubelet")
    person.shell.finish(person.fleet.stands("held"))
    if left != "latched":
        person.shell.finish(person.fleet.set_mode("observe"))
    person.fleet.agents["n0"].heal()
    person.shell.wait(60)
    assert [each["nodes"] for each in person.problems()] == [["n0"]]
    assert person.step().endswith(f": nodeward {order} --cluster {NAME}")


@pytest.mark.parametrize("whose", ["automation's", "a person's"])
def test_after_a_repair_is_cancelled_the_advice_is_to_repair_and_not_to_wait(on_call, whose):
    person = on_call()
    if whose == "a person's":
        person.run(f"nodeward repair n0 --no-wait --cluster {NAME}")
    else:
        strike(person, "xid")
        person.shell.finish(person.fleet.stands("being_repaired"))
    person.run(COMMAND.search(person.step())[1].replace("op wait", "op cancel"))
    person.shell.wait(5)

    assert [each["nodes"] for each in person.problems()] == [["n0"]]
    assert "being validated" not in person.read("explain n0")["status_message"]
    assert person.step().endswith(f": nodeward repair n0 --cluster {NAME}")
    person.follow()
    assert not person.used_hands


def test_a_problems_step_closes_its_open_nodes_first_and_names_all_that_it_suits(on_call):
    person = on_call(size=4, mode="observe")
    for agent in person.fleet.agents.values():
        agent.break_down("kernel", "reboot", xid=79)
    person.shell.finish(person.fleet.hold("n0"))
    person.shell.wait(5)
    for _ in range(2):
        (problem,) = person.problems()
        person.run(COMMAND.search(problem["next_step"])[1])
    assert person.orders() == ["drain 'n[1-3]' --reason 'Xid 79'", "repair 'n[0-3]'"]


def test_no_hold_is_advised_while_automation_only_waits_to_be_sure_of_a_new_agent(on_call):
    person = on_call()
    person.shell.call(person.fleet.agents["n0"].restart)
    strike(person, "kubelet")
    person.follow()
    assert (person.orders(), person.fleet.actions()[0]) == ([], "restart-kubelet")


def test_a_node_that_was_revoked_says_so(on_call):
    person = on_call()
    person.fleet.is_revoked = lambda sender: sender == (NAME, "n0")
    assert person.step().endswith(
        f"revoked; to see by whom and why: nodeward certificate list --revoked --cluster {NAME}"
    )


def test_commands_in_refusals_operations_events_and_warnings_name_their_cluster_too(on_call):
    person = on_call()
    strike(person, "cable")
    person.shell.finish(person.fleet.stands("needs_person"))
    person.shell.finish(person.fleet.trip())
    asked = {
        "status": "automation reset",
        "op list": "repair n0",
        f"events --cluster {NAME}": "repair n0",
        f"explain n0 --cluster {NAME}": "repair n0",
        f"check unset n0 infiniband --cluster {NAME}": "check mute infiniband n0 --for 1h",
    }
    for command, advised in asked.items():
        printed = person.shell.run(f"nodeward {command}")[1]
        assert set(re.findall("`nodeward (.*?)`", printed)) == {f"{advised} --cluster {NAME}"}, printed


@pytest.mark.parametrize("words", ["nodeward upgrade test", "I ran `nodeward repair n0` twice"])
def test_a_persons_note_and_reason_are_shown_as_they_were_typed(on_call, words):
    shell = on_call().shell
    for order in (f"note n0 '{words}'", f"cordon n0 --reason '{words}'"):
        assert shell.run(f"nodeward {order} --cluster {NAME}")[0] == 0
    for command in ("events --kind note.added", "events --kind hold.placed", "notes", "holds", "nodes"):
        printed = shell.run(f"nodeward {command} --cluster {NAME}")[1]
        assert (words in printed, "--cluster" in printed) == (True, False), printed


def test_a_hand_over_and_a_timeline_keep_a_persons_reason_as_it_was_typed(on_call, monkeypatch):
    person, words = on_call(), "I ran `nodeward drain n0` twice"
    strike(person, "cable")
    person.shell.finish(person.fleet.stands("needs_person"))
    assert person.shell.run(f"nodeward cordon n0 --reason '{words}' --cluster {NAME}")[0] == 0
    monkeypatch.setattr(output, "os", SimpleNamespace(environ={"NODEWARD_CONTEXT": "east"}))
    (incident,) = person.read("incidents")["items"]
    advised = {"handover": f"--cluster {NAME}", f"incidents show {incident['id']}": "--context east"}
    for command, flag in advised.items():
        printed = person.shell.run(f"nodeward {command} --cluster {NAME}")[1]
        assert set(re.findall("I ran .*? twice", printed)) == {words}, printed
        assert f"`nodeward repair n0 {flag}`" in printed, printed


def test_with_one_cluster_no_command_names_it():
    with VirtualShell(partial(VirtualFleet, 1)) as shell:
        shell.finish(shell.fleet.hold())
        assert shell.run("nodeward explain n0")[1].endswith("to release it: nodeward uncordon n0 --hold manual\n")
