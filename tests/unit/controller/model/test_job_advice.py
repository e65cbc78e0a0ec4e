"""The command that ends the jobs for which a drain has waited too long."""

from datetime import UTC, datetime

import pytest

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.job_advice import how_to_end
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.intent import Moment
from nodeward_controller.model.operations import Operation

NOW = Moment(clock=0.0, wall=datetime(2026, 1, 1, tzinfo=UTC))
POD = Workload("uid", "pod", "ml/epoch", Fate.WAIT, WorkloadCause.JOB_POD())


def job(name, why):
    return Workload(name, "job", name, Fate.WAIT, why(name="llm", user="carol", state="RUNNING"))


PINNED = [job(name, WorkloadCause.SLURM_JOB_PINNED) for name in ("4711_3", "4712+1")]


@pytest.mark.parametrize(
    ("jobs", "hold", "parent", "command"),
    [
        (PINNED, "auto", "a-repair", "scancel 4711_3 4712+1"),
        ([*PINNED, job("4713", WorkloadCause.SLURM_JOB)], "auto", "a-repair", "nodeward repair n1 --requeue"),
        ([job("4713", WorkloadCause.SLURM_JOB)], "rma", None, "nodeward drain n1 --hold rma --requeue"),
        ([POD], "auto", "a-repair", "nodeward repair n1 --evict-jobs"),
        ([POD], "manual", None, "nodeward drain n1"),
    ],
)
def test_it_names_the_jobs_or_goes_on_with_the_work_that_waits(jobs, hold, parent, command):
    drain = Operation("a-drain", "drain", "prod", ("n1",), "alice", {}, NOW, hold=hold, parent=parent)
    assert str(how_to_end(jobs, drain, DrainOptions())).split("`")[1] == command
