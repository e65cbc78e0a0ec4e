"""Job arrays, heterogeneous jobs, and what a read of the jobs costs."""

import json

from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs.slurm_releases import on_each_slurm, on_newest_slurm
from tests.rigs.waiting import eventually


def running(slurm):
    """Each running job's node, by the id that squeue shows."""
    return dict(line.split() for line in slurm.squeue("--states=running", "--format=%i %N").splitlines())


def run_array(slurm):
    """A task on each node. Returns the array's id."""
    array = slurm.sbatch(
        "--array=0-2", "--exclusive", script=f": >{slurm.conf.parent}/state/task.$SLURM_JOB_ID; sleep 3600"
    )
    eventually(lambda: len(list(slurm.conf.parent.glob("state/task.*"))) == 3)
    return array


def run_heterogeneous(slurm, *options):
    """Components on n1 and n2. Returns the leader's id."""
    began = slurm.conf.with_name("state") / "began"
    first = ("--parsable", "--output=/dev/null", "--chdir=/", f"--wrap=: >{began}.$SLURM_JOB_ID; sleep 3600")
    leader = int(slurm.run("sbatch", *first, "--nodelist=n1", *options, ":", "--nodelist=n2"))
    eventually(began.with_suffix(f".{leader}").exists)
    return leader


@on_each_slurm
def test_a_drain_requeues_only_the_task_of_an_array_that_is_on_its_node(slurm, start_controller):
    array = run_array(slurm)
    controller = start_controller()
    before = running(slurm)
    last = f"{array}_2"
    assert slurm.squeue(f"--jobs={last}", "--format=%A").split() == [str(array)], "it has the array's own id"

    (preview,) = json.loads(controller.cli("drain", before[last], "--requeue", "--dry-run", "--json").stdout)["nodes"]
    assert [(each["name"], each["action"]) for each in preview["workloads"]] == [(last, "evict")]
    assert controller.cli("drain", before.pop(last), "--requeue").returncode == 0
    assert (running(slurm), slurm.job_state(last)) == (before, "PENDING")
    assert [event["data"]["workload"] for event in controller.events("write.requeued")] == [last]


@on_each_slurm
def test_a_later_component_of_a_heterogeneous_job_is_requeued_with_its_leader(slurm, start_controller):
    movable, pinned = run_heterogeneous(slurm), run_heterogeneous(slurm, "--no-requeue")
    controller = start_controller()

    drain = json.loads(controller.cli("drain", "n2", "--requeue", "--no-wait", "--json").stdout)
    controller.operation_shows(drain, "job_without_limit", quoting=f"1 job ({pinned}+1 ")
    assert running(slurm) == {f"{pinned}+0": "n1", f"{pinned}+1": "n2"}
    eventually(lambda: slurm.job_state(movable).split() == ["PENDING", "PENDING"])
    assert slurm.calls()["REQUEST_JOB_REQUEUE"] == 1


@on_each_slurm
async def test_both_ways_name_a_job_as_squeue_does(slurm):
    run_heterogeneous(slurm)
    slurm.sbatch("--array=0,7")
    slurm.sbatch()
    eventually(lambda: len(running(slurm)) == 5)
    for way in ("commands", "rest"):
        client = connect(SlurmAccess(**slurm.access(way)))
        assert {job.label: min(job.nodes) for job in await client.jobs()} == running(slurm)
        await client.close()


@on_newest_slurm
async def test_squeue_prints_only_the_jobs_on_the_nodes_that_are_asked_about(slurm, slurm_commands, monkeypatch):
    here, suspended, _elsewhere = (slurm.run_job(node) for node in ("n1", "n2", "n3"))
    slurm.scontrol("suspend", str(suspended))
    slurm.sbatch("--hold", "--nodelist=n1")
    monkeypatch.setenv("PATH", slurm_commands.env["PATH"])
    client = connect(SlurmAccess(conf=slurm.conf))
    await client.nodes()

    assert {job.id for job in await client.jobs({"n1", "n2"})} == {here, suspended}
    (call,) = slurm_commands.calls("squeue")
    assert len(json.loads(slurm.run(*call.split()))["jobs"]) == 2


@on_newest_slurm
async def test_a_sites_own_choice_of_parser_changes_nothing_that_is_read(slurm):
    slurm.reset(settings="DataParserParameters=v0.0.42+complex")
    job = slurm.run_job("n1")
    slurm.scontrol("update", f"JobId={job}", "TimeLimit=UNLIMITED")  # the backfill scheduler makes that a year
    assert json.loads(slurm.run("squeue", "--json"))["jobs"][0]["time_limit"] == "Infinity"
    for way in ("commands", "rest"):
        client = connect(SlurmAccess(**slurm.access(way)))
        assert [node.base for node in await client.nodes()] == ["MIXED", "IDLE", "IDLE"]
        assert [(each.label, each.time_limit) for each in await client.jobs()] == [(str(job), None)]
        await client.close()
