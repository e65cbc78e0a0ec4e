"""Slurm 22.05 to 25.11 through scontrol, sinfo and squeue. Reads are JSON, so that no reason can fool a parser."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from datetime import UTC
from pathlib import Path

from nodeward_common import hostlist
from nodeward_common.runtime.processes import Finished, Slot, StillRunning
from nodeward_controller.bulk import compressed, computed
from nodeward_controller.model.plans import Reservation
from nodeward_controller.schedulers.slurm import replies
from nodeward_controller.schedulers.slurm.calls import DEADLINE, UpdateGuard, describe_update, failing
from nodeward_controller.schedulers.slurm.client import (
    NodeUpdate,
    PendingJob,
    SlurmError,
    SlurmJob,
    SlurmNode,
    SlurmReservation,
    awaits_deletion,
)
from nodeward_controller.schedulers.slurm.topology import parse_topology

_MAX_OUTPUT = 1024**3
_LONGEST_ARGUMENT = 128_000  # the kernel takes 128 KiB
_OLDEST = (22, 5)
_MOST_READ_BY_NAME = 200

# Variables that filter or reshape the output, pick another cluster, or replace munge with a token.
_STEERING = ("SCONTROL_", "SINFO_", "SLURM_", "SQUEUE_")
_LOCATING = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"}


class CommandClient:
    can_reserve = True

    def __init__(self, conf: Path | None) -> None:
        env = {key: value for key, value in os.environ.items() if key in _LOCATING or not key.startswith(_STEERING)}
        if conf:
            env["SLURM_CONF"] = str(conf)
        # Apart, so that a slow read of many jobs holds up no drain.
        self._node_reads, self._job_reads, self._writes = _Lane(env), _Lane(env), _Lane(env)
        self._reservations = _Lane(env | {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"})  # Slurm's times have no zone
        # A job inherits the environment of sbatch, and ours may hold secrets.
        self._own_jobs = _Lane({key: value for key, value in env.items() if key in _LOCATING or key == "PATH"})
        self._rereads, self._notices, self._deletions = _Lane(env), _Lane(env), _Lane(env)
        self._release: tuple[int, int] | None = None
        self._guard = UpdateGuard(self._read_nodes)

    async def nodes(self) -> list[SlurmNode]:
        return await self._guard.nodes()

    async def some_nodes(self, names: Collection[str]) -> list[SlurmNode] | None:
        if not self._release or self._release < (23, 2) or len(names) > _MOST_READ_BY_NAME:  # sinfo filters no JSON
            return None
        with failing("read Slurm's nodes"):
            return replies.parse_nodes(await self._rereads.run(*_nodes_command(self._release), ",".join(names)))

    async def jobs(self, nodes: Collection[str] = (), *, ended_too: bool = False) -> list[SlurmJob]:
        with failing("read Slurm's jobs"):
            command = await computed(lambda: _jobs_command(self._release or _OLDEST, nodes), size=len(nodes))
            reply = await self._job_reads.run(*command, *(["--states=all"] if ended_too else []))
            return await asyncio.to_thread(replies.parse_jobs, reply, ended_too=ended_too)

    async def notify(self, job: int, text: str) -> None:
        with failing(f"write to the output of Slurm job {job}"):
            await self._notices.run("scontrol", "notify", str(job), text)

    async def why_it_cannot_notify(self) -> str | None:
        with failing("read Slurm's config"):
            found = re.search(
                r"^SlurmUser\s*= (.+)\((\d+)\)", await self._notices.run("scontrol", "show", "config"), re.MULTILINE
            )
        if found and os.getuid() not in (0, int(found[2])):
            return f"Slurm lets only its SlurmUser and root write to others' jobs; run the controller as {found[1]}"
        return None

    async def topology(self) -> dict[str, str]:
        with failing("read Slurm's topology"):
            return await asyncio.to_thread(parse_topology, await self._node_reads.run("scontrol", "show", "topology"))

    async def pending_jobs(self) -> list[PendingJob]:
        with failing("read Slurm's jobs"):
            reply = await self._job_reads.run(*_jobs_command(self._release or _OLDEST, ()), "--states=PENDING")
            return await asyncio.to_thread(replies.parse_pending_jobs, reply)

    async def update(self, names: Sequence[str], state: NodeUpdate, reason: str | None = None) -> None:
        await self._guard.check(names, state, reason)
        word = "NoResp" if state == "NOT_RESPONDING" else state
        # scontrol strips one quote from each end of a reason, paired or not. These are there to be stripped.
        settings = [f"State={word}", *([f'Reason="{reason}"'] if reason else [])]
        at_once = _LONGEST_ARGUMENT // (max(map(len, names), default=0) + len(","))
        for start in range(0, len(names), at_once):
            batch = names[start : start + at_once]
            with failing(describe_update(batch, state)):
                await self._writes.run("scontrol", "update", f"NodeName={','.join(batch)}", *settings)

    async def delete(self, name: str) -> None:
        nodes = await self._guard.shared_nodes()
        with failing(f"delete {name} from Slurm"):
            if await awaits_deletion(name, nodes):
                await self._deletions.run("scontrol", "delete", f"NodeName={name}")

    async def requeue(self, job: str) -> None:
        # One task of an array has the array's id, which would mean every task. Its label means only itself.
        with failing(f"requeue Slurm job {job}"):
            await self._writes.run("scontrol", "requeue", job.partition("+")[0])

    async def reservations(self) -> list[SlurmReservation]:
        with failing("read Slurm's reservations"):
            reply = await self._reservations.run("scontrol", "--oneliner", "show", "reservations")
            return await asyncio.to_thread(replies.parse_listed_reservations, reply)

    async def reserve(self, name: str, wanted: Reservation) -> None:
        start, end = (f"{each.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for each in (wanted.start, wanted.end))
        terms = (f"StartTime={start}", f"EndTime={end}", "Users=root", "Flags=MAINT,IGNORE_JOBS")
        with failing(f"create the reservation {name} in Slurm"):
            nodes = await self._nodes_setting(wanted.nodes)
            await self._reservations.run("scontrol", "create", f"ReservationName={name}", nodes, *terms)

    async def set_reserved_nodes(self, name: str, nodes: Collection[str]) -> None:
        with failing(f"update the reservation {name} in Slurm"):
            await self._reservations.run(
                "scontrol", "update", f"ReservationName={name}", await self._nodes_setting(nodes)
            )

    async def delete_reservation(self, name: str) -> None:
        with failing(f"delete the reservation {name} from Slurm"):
            await self._reservations.run("scontrol", "delete", f"ReservationName={name}")

    async def run_own_job(self, *command: str) -> str:
        """A command that submits, lists or cancels a job of ours."""
        with failing(f"run {command[0]}"):
            return await self._own_jobs.run(*command)

    async def close(self) -> None:
        """There is nothing to close: a command ends with the call that runs it."""

    async def _nodes_setting(self, nodes: Collection[str]) -> str:
        await self._guard.check_names(nodes)
        return f"Nodes={await compressed(nodes)}"

    async def _read_nodes(self) -> list[SlurmNode]:
        with failing("read Slurm's nodes"):
            try:
                self._release = self._release or _release(await self._node_reads.run("scontrol", "--version"))
                reply = await self._node_reads.run(*_nodes_command(self._release))
                return await asyncio.to_thread(replies.parse_nodes, reply)
            except SlurmError:
                self._release = None  # so that an upgrade of Slurm needs no restart of ours
                raise


def _release(version: str) -> tuple[int, int]:
    match = re.search(r"([0-9]+)\.([0-9]+)\.[0-9]", version)
    if not match or (release := (int(match[1]), int(match[2]))) < _OLDEST:
        raise SlurmError(f"Slurm 22.05 or later is needed, and scontrol says that it is {version.strip()[:80]!r}")
    return release


def _nodes_command(release: tuple[int, int]) -> list[str]:
    # In 23.02 scontrol gained --json, and sinfo's rows became groups of nodes.
    return ["sinfo", "--all", "--json"] if release < (23, 2) else ["scontrol", "--all", _json(release), "show", "nodes"]


def _jobs_command(release: tuple[int, int], nodes: Collection[str]) -> list[str]:
    command = ["squeue", "--all", "--local", _json(release)]
    # Earlier releases filter no JSON. This also leaves out waiting jobs; --states would miss a job with a further flag.
    if release >= (24, 5) and 0 < len(names := hostlist.compress(nodes)) < _LONGEST_ARGUMENT:
        command.append(f"--nodelist={names}")
    return command


def _json(release: tuple[int, int]) -> str:
    """From 24.11, DataParserParameters in slurm.conf reshapes the output unless a parser is named."""
    return "--json=latest" if release >= (24, 11) else "--json"


class _Lane:
    """Runs one command at a time, in turn."""

    def __init__(self, env: dict[str, str]) -> None:
        self._env = env
        self._slot = Slot()
        self._turn = asyncio.Lock()

    async def run(self, *command: str) -> str:
        program = command[0]
        # Slurm would wait a minute for the file to appear.
        if (conf := self._env.get("SLURM_CONF")) and not os.access(conf, os.R_OK):
            raise SlurmError(f"{conf} is missing or unreadable")
        try:
            async with self._turn:
                finished = await self._slot.run(command, timeout=DEADLINE, env=self._env, max_output=_MAX_OUTPUT)
        except TimeoutError:
            raise SlurmError(
                f"{program} gave no answer in {DEADLINE:g} s, as when munged or slurmctld is down"
            ) from None
        except FileNotFoundError:
            raise SlurmError(f"{program} is not on the PATH; install Slurm's commands, or set rest_url") from None
        except (OSError, StillRunning) as error:
            raise SlurmError(f"{program} did not start: {error}") from None
        if finished.code != 0:
            raise SlurmError(_cause(program, finished))
        return finished.stdout


def _cause(program: str, finished: Finished) -> str:
    if finished.code < 0:
        return f"{program} was ended by signal {-finished.code}"
    # Earlier lines are warnings and retries. scontrol prints some of its errors to standard output.
    said = (finished.stderr.strip() or finished.stdout.strip()).partition(f'\nTry "{program} --help"')[0]
    last_line = said.rpartition("\n")[2]
    return replies.reported_errors(finished.stdout) or last_line[:300] or f"{program} exited with {finished.code}"
