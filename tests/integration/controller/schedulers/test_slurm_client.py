"""The Slurm client against each real Slurm, through its commands and through slurmrestd."""

import asyncio
import re
import time

import pytest

from nodeward_common import hostlist
from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmError, SlurmNode
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs.slurm_releases import OLDEST, on_each_slurm
from tests.rigs.waiting import eventually

pytestmark = on_each_slurm


@pytest.fixture
async def commands(slurm):
    return connect(SlurmAccess(conf=slurm.conf))


@pytest.fixture
async def rest(slurm):
    client = connect(SlurmAccess(rest_url=slurm.rest_url, user=slurm.user, token_file=slurm.token_file))
    yield client
    await client.close()


async def failures(*calls):
    """Run calls at once, all of which must fail, and return what they say."""
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(outcome, SlurmError) for outcome in outcomes), outcomes
    return [str(outcome) for outcome in outcomes]


async def test_both_ways_read_the_same_nodes(slurm, commands, rest):
    slurm.reset(settings="GresTypes=gpu\nPartitionName=secret Nodes=n3 Hidden=YES")
    slurm.run_job("n1")
    slurm.drain("n1", "fan")
    slurm.scontrol("update", "NodeName=n2", "Gres=gpu:a100:4", 'Comment={"node": "k2"}')
    slurm.scontrol("update", "NodeName=n3", "State=DOWN", "Reason=dead")
    slurm.add_dynamic_node("pod-0")
    expected = [
        SlurmNode("n1", "MIXED", frozenset({"DRAIN"}), "fan", ("main",), "", 0, "root", address="127.0.0.1"),
        SlurmNode("n2", "IDLE", frozenset(), "", ("main",), '{"node": "k2"}', 4, address="127.0.0.1"),
        SlurmNode("n3", "DOWN", frozenset(), "dead", ("main", "secret"), "", 0, "root", address="127.0.0.1"),
        SlurmNode("pod-0", "IDLE", frozenset({"DYNAMIC_NORM"}), "", ("main",), "", 0, address="127.0.0.1"),
    ]
    assert await commands.nodes() == expected
    assert await rest.nodes() == expected


async def test_both_ways_read_every_job_that_occupies_a_node_and_no_other(slurm, commands, rest):
    slurm.reset(settings="PartitionName=secret Nodes=n3 Hidden=YES")
    assert await commands.jobs() == await rest.jobs() == []
    slurm.sbatch("--hold")
    finished = slurm.sbatch(script="true")
    eventually(lambda: slurm.job_state(finished) == "COMPLETED")
    wide = slurm.sbatch("--nodelist=n[1-2]", "--time=90", '--job-name=say "hi" | \N{SNOWMAN}')
    suspended = slurm.sbatch("--nodelist=n1", "--time=5", "--job-name=123")
    hidden = slurm.sbatch("--partition=secret", "--no-requeue")
    completing = slurm.run_job("n2")
    eventually(lambda: len(slurm.squeue("--states=running").splitlines()) == 4)
    slurm.scontrol("suspend", str(suspended))
    slurm.daemons["slurmd-n2"].freeze()
    slurm.run("scancel", str(completing))

    jobs = {job.id: job for job in await commands.jobs()}
    assert {job.id: job for job in await rest.jobs()} == jobs
    assert {job.id: (job.state, job.nodes, job.time_limit, job.requeueable) for job in jobs.values()} == {
        wide: ("RUNNING", {"n1", "n2"}, 5400, True),
        suspended: ("SUSPENDED", {"n1"}, 300, True),
        hidden: ("RUNNING", {"n3"}, None, False),
        completing: ("COMPLETING", {"n2"}, None, True),
    }
    assert (jobs[wide].name, jobs[wide].user) == ('say "hi" | \N{SNOWMAN}', "root")
    assert jobs[wide].ends_at == pytest.approx(time.time() + 5400, abs=120)
    assert jobs[suspended].ends_at is jobs[hidden].ends_at is None


async def test_any_reason_comes_back_exactly(commands, rest):
    for reason in [
        'say "hi"',
        '"quoted"',
        '"',
        "it's State=IDLE Reason=x [root@now] a+=b",
        "n\N{LATIN SMALL LETTER O WITH DIAERESIS}de \N{SNOWMAN} \N{FIRE}",
        "two\nlines\tand \x1b[31m \\n",
        " $(reboot) `id`; %s%n ",
        "123",
        "null",
        "x" * 5000,
    ]:
        await commands.update(["n1"], "DRAIN", reason)
        assert (await commands.nodes())[0].reason == (await rest.nodes())[0].reason == reason


async def test_a_reason_that_is_not_utf8_spoils_no_read(slurm, commands, rest):
    slurm.drain("n1", b"caf\xe9 closed".decode(errors="surrogateescape"))
    for client in (commands, rest):
        assert (await client.nodes())[0].reason == "caf\N{REPLACEMENT CHARACTER} closed"


async def test_undrain_lifts_a_drain_and_only_resume_lifts_down(slurm, commands):
    await commands.update(["n1", "n2"], "DRAIN", "nodeward: test")
    assert [slurm.state(node) for node in ("n1", "n2", "n3")] == [{"IDLE", "DRAIN"}, {"IDLE", "DRAIN"}, {"IDLE"}]
    slurm.scontrol("update", "NodeName=n2", "State=DOWN", "Reason=dead")
    await commands.update(["n1", "n2"], "UNDRAIN")
    assert [slurm.state(node) - {"NOT_RESPONDING"} for node in ("n1", "n2")] == [{"IDLE"}, {"DOWN"}]
    await commands.update(["n2"], "RESUME")
    assert "IDLE" in slurm.state("n2")
    with pytest.raises(SlurmError, match=r"cannot resume n3 in Slurm: .*Invalid node state"):
        await commands.update(["n3"], "RESUME")


async def test_only_names_that_slurm_lists_are_ever_sent(slurm, commands):
    slurm.reset(settings="NodeSet=rack1 Nodes=n[1-2]")
    for name in ["ALL", "all", "", "n[1-3]", "n1,n2", "n1 n2", "n1\n", "-n1", "../jobs"]:
        with pytest.raises(SlurmError, match="not the plain name of one node"):
            await commands.update(["n1", name], "DRAIN", "test")
    for name in ["rack1", "localhost", "N1", "nope"]:
        with pytest.raises(SlurmError, match=f"lists no node named {name}"):
            await commands.update(["n1", name], "DRAIN", "test")
    for reason in [None, "", " ", "a\0b", "\ud800"]:
        with pytest.raises(SlurmError, match="reason"):
            await commands.update(["n1"], "DRAIN", reason)
    await commands.update([], "DRAIN", "test")
    assert slurm.calls()["REQUEST_UPDATE_NODE"] == 0

    slurm.add_dynamic_node("pod-0")
    await commands.update(["pod-0"], "DRAIN", "new since the last read")
    assert "DRAIN" in slurm.state("pod-0")


async def test_calls_may_overlap(slurm, commands):
    drains = (commands.update([node], "DRAIN", node) for node in ("n1", "n2", "n3"))
    await asyncio.gather(*drains, commands.nodes(), commands.jobs(), commands.jobs())
    assert [slurm.reason(node) for node in ("n1", "n2", "n3")] == ["n1", "n2", "n3"]


async def test_a_job_is_requeued_if_it_allows_that(slurm, commands):
    pinned = slurm.sbatch("--nodelist=n2", "--no-requeue")
    movable = slurm.run_job("n1")
    await commands.requeue(str(movable))
    eventually(lambda: slurm.job_state(movable) == "PENDING")
    with pytest.raises(SlurmError, match=f"cannot requeue Slurm job {pinned}: .*disabled"):
        await commands.requeue(str(pinned))
    assert [job.id for job in await commands.jobs()] == [pinned]


async def test_inherited_variables_change_nothing(slurm, monkeypatch):
    job = slurm.run_job("n1")
    inherited = {"SLURM_JWT": "stale", "SLURM_CLUSTERS": "other", "SQUEUE_STATES": "bogus", "SINFO_PARTITION": "none"}
    for key, value in (inherited | slurm.env).items():
        monkeypatch.setenv(key, value)
    client = connect(SlurmAccess())
    assert len(await client.nodes()) == 3
    assert [found.id for found in await client.jobs()] == [job]
    await client.update(["n2"], "DRAIN", "test")


async def test_a_conf_that_has_gone_is_named_at_once(slurm, commands):
    slurm.conf.unlink()
    assert "slurm.conf is missing" in (await failures(commands.nodes()))[0]


async def test_slurmrestd_writes_what_its_release_can_and_else_the_error_says_what_can(slurm, rest):
    assert "scontrol requeue" in (await failures(rest.requeue("1")))[0]
    if slurm.release == OLDEST:
        assert "v0.0.38 can only read nodes; set conf" in (await failures(rest.update(["n1"], "DRAIN", "test")))[0]
        assert slurm.state("n1") == {"IDLE"}
        return
    reason = '"quoted" \N{SNOWMAN}\nState=IDLE'
    await rest.update(["n1", "n2"], "DRAIN", reason)
    assert [(node.flags, node.reason) for node in await rest.nodes()] == [*[({"DRAIN"}, reason)] * 2, (set(), "")]
    await rest.update(["n1"], "UNDRAIN")
    await rest.update(["n2"], "RESUME")
    assert not any("DRAIN" in node.flags for node in await rest.nodes())
    assert re.match(
        "cannot resume n3 in Slurm: .*Invalid node state", (await failures(rest.update(["n3"], "RESUME")))[0]
    )


async def test_the_token_is_read_anew_for_every_request(slurm, rest):
    await rest.nodes()
    slurm.token_file.write_text("expired")
    for message in await failures(rest.nodes(), rest.jobs()):
        assert ("the credentials were refused" if slurm.release == OLDEST else "refused the token") in message
    slurm.token_file.write_text(slurm.scontrol("token"))
    assert len(await rest.nodes()) == 3


async def test_a_dead_slurmrestd_is_named_and_its_return_needs_no_new_client(slurm, rest):
    await rest.nodes()
    slurm.daemons["slurmrestd"].kill()
    assert f"slurmrestd at {slurm.rest_url} cannot be reached" in (await failures(rest.nodes()))[0]
    slurm.daemons["slurmrestd"].start()
    assert len(await rest.nodes()) == 3


async def test_without_munged_the_commands_fail_rather_than_list_nothing(slurm, commands, rest):
    slurm.daemons["munged"].stop()
    for message in await failures(commands.nodes(), commands.jobs()):
        assert ("munged is down" if slurm.release == OLDEST else "authentication error") in message
    assert len(await rest.nodes()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_without_slurmctld_every_call_fails_and_later_ones_work(slurm, commands, rest, fault):
    await commands.nodes()
    slurmctld = slurm.daemons["slurmctld"]
    getattr(slurmctld, fault)()
    reads = (commands.nodes(), commands.jobs(), rest.nodes(), rest.jobs())
    for message in await failures(*reads, commands.update(["n1"], "DRAIN", "test")):
        assert re.search("slurmctld|slurm controller|timed out|no answer", message)
    slurmctld.thaw()
    slurmctld.start()
    assert len(await commands.nodes()) == len(await rest.nodes()) == 3


@pytest.mark.slow
async def test_a_killed_munged_costs_our_deadline_and_not_slurms_minute(slurm, commands):
    slurm.daemons["munged"].kill()
    for message in await failures(commands.nodes(), commands.jobs()):
        assert "gave no answer in 12 s, as when munged or slurmctld is down" in message
    slurm.daemons["munged"].start()
    assert len(await commands.nodes()) == 3


def test_slurm_reads_hostlists_as_we_do(slurm):
    for text in ["gpu[008-011,5],cpu1", "n[9-11,098-101]", "r[1-2]n[3,1]", hostlist.compress(["a1", "a01", "a2", "b"])]:
        assert slurm.scontrol("show", "hostnames", text).split() == hostlist.expand(text)
