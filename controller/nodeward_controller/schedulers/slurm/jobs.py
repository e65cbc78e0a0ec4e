"""A test as an exclusive batch job. Its result comes back in the job's comment, so no file system has to be shared."""

import math
import shlex
from collections.abc import Callable

from nodeward_common import hostlist
from nodeward_controller.bulk import computed
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.jobs import Job, JobPhase, JobStatus
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.reader import translated
from nodeward_controller.schedulers.slurm.replies import OFF_ITS_NODES
from nodeward_controller.turns import in_turns

_SCRIPT = """\
PATH=$PATH:/opt/nodeward/bin:/usr/local/bin
scontrol update "JobId=$SLURM_JOB_ID" "Comment=$({agent} --srun --json 2>&1 | tail -n 1 | cut -c -1000)"
"""
_NO_COMMENT = "(null)"


class SlurmJobs:
    needs_open_nodes = True  # Slurm starts nothing on a drained node

    def __init__(self, client: CommandClient, slurm_nodes_on: Callable[[str], list[SlurmNode]]) -> None:
        self._client = client
        self._slurm_nodes_on = slurm_nodes_on

    async def submit(self, job: Job) -> None:
        if (await self.status(job)).phase is JobPhase.ABSENT:
            script = _SCRIPT.format(agent=shlex.join([*job.config.agent, job.test]))
            nodes = [node async for name in in_turns(job.nodes) for node in self._slurm_nodes_on(name)]
            options = await computed(lambda: _options(job, nodes), size=len(nodes))
            with translated():
                await self._client.run_own_job("sbatch", *options, f"--wrap={script}")

    async def status(self, job: Job) -> JobStatus:
        query = ("--me", "--all", "--local", "--noheader", "--states=all", f"--name={job.name}", "--format=%i|%T|%r|%k")
        with translated():
            row = (await self._client.run_own_job("squeue", *query)).partition("\n")[0]
        if row.count("|") < 3:
            return JobStatus(JobPhase.ABSENT, "Slurm does not list its job")
        number, state, reason, comment = row.split("|", 3)
        detail = f"Slurm job {number} is {state}"
        if state == "PENDING":
            return JobStatus(JobPhase.PENDING, f"{detail} ({reason})", lingers=True)
        if state not in OFF_ITS_NODES:
            return JobStatus(JobPhase.RUNNING, detail, lingers=True)
        return JobStatus(JobPhase.ENDED, detail, [comment] if comment not in ("", _NO_COMMENT) else [])

    async def cancel(self, job: Job) -> None:
        with translated():
            await self._client.run_own_job("scancel", "--me", f"--name={job.name}")


def _options(job: Job, nodes: list[SlurmNode]) -> list[str]:
    shared = [name for node in nodes[:1] for name in node.partitions if all(name in it.partitions for it in nodes)]
    if len(nodes) < len(job.nodes) or not shared:
        raise SchedulerError("no partition of Slurm has all of its nodes")
    gpus = min(node.gpus for node in nodes)
    return [
        f"--partition={shared[0]}",
        "--ntasks-per-node=1",
        "--mem=0",
        "--output=/dev/null",
        "--chdir=/tmp",
        *([f"--gres=gpu:{gpus}"] if gpus else []),
        *job.config.sbatch,  # of two settings, sbatch takes the later
        f"--job-name={job.name}",
        f"--nodelist={hostlist.compress(node.name for node in nodes)}",
        f"--nodes={len(nodes)}",
        f"--time={math.ceil(job.time_limit / 60)}",
        "--exclusive",
        "--no-requeue",
    ]
