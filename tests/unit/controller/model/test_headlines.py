"""The cause comes first wherever a scheduler's users look."""

import tomllib
from datetime import UTC, datetime
from importlib.resources import files

import pytest

from nodeward_common.protocol.health import CheckResult, Finding, Status
from nodeward_controller.model.intent import Hold, Moment
from nodeward_controller.model.nodes.headlines import BY_KIND
from nodeward_controller.model.nodes.observations import UNREACHABLE, Check, hold_reason_for
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.schedulers.slurm.reason_field import PREFIX, marks_in, text_for
from tests.rigs.virtual.cluster import VirtualAgent

NOW = Moment(0, datetime.now(UTC))
SINFO_SHOWS = 20


def heard(name: str, *findings: tuple[str, int | None, bool]) -> Check:
    found = [
        Finding(kind=kind, code=code, status=Status.FAIL, message="", fatal=fatal) for kind, code, fatal in findings
    ]
    fatal = any(each.fatal for each in found)
    result = CheckResult(name=name, status=Status.FAIL, message="secret", fatal=fatal, findings=found)
    VirtualAgent(result).speak(presence := Presence(), 0)
    return next(check for check in presence.checks(0) if check.name == name)


def automatic(*checks: Check, **more) -> Hold:
    return Hold("auto", hold_reason_for(checks), "automation", NOW, automatic=True, **more)


@pytest.mark.parametrize(
    ("checks", "cause"),
    [
        ([heard("kernel", ("xid", 79, True))], "Xid 79"),
        ([heard("kernel", ("read_only", None, False), ("sxid", 20034, True))], "SXid 20034"),
        ([heard("host", ("disk_space", None, False)), heard("gpu", ("lost", None, True))], "GPU lost"),
        ([heard("infiniband", ("port_down", None, False))], "IB down"),
        ([heard("kernel", ("a_sites_own_rule", None, True))], "kernel"),
        ([heard("kubelet")], "kubelet"),
        ([heard("filer", ("xid", 79, False))], "filer"),
        ([Check(UNREACHABLE, Status.FAIL, "its agent is silent")], "node down"),
    ],
)
def test_sinfo_shows_the_cause_even_beside_an_older_hold_and_once_the_repair_has_given_up(checks, cause):
    reason = text_for((Hold("rma", "ticket 7", "alice", NOW), automatic(*checks, needs_person=True)))
    assert reason[:SINFO_SHOWS].startswith(f"{PREFIX}{cause}")
    assert [mark.name for mark in marks_in(reason)] == ["auto", "rma"]


def test_a_sites_check_gives_its_name_and_not_its_output():
    assert text_for((automatic(heard("filer")),)) == "nodeward: filer: the check fails [auto]"


def test_every_headline_fits():
    assert max(map(len, BY_KIND.values())) <= SINFO_SHOWS - len(PREFIX)


def test_every_kind_of_failure_in_the_kernel_log_has_a_headline():
    rules = files("nodeward_agent.checks.kernel") / "rules"
    kinds = {
        rule.get("kind", name)
        for file in rules.iterdir()
        if file.name.endswith(".toml")
        for name, rule in tomllib.loads(file.read_text()).items()
        if rule.get("verdict") in ("fail", "fatal")
    }
    assert len(kinds) > 20
    assert kinds - BY_KIND.keys() == set()
