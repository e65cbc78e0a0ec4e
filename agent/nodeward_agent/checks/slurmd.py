"""The `slurmd` check. `scontrol show slurmd` asks the local daemon alone, and leaves no line in its log."""

import math
import os
import re
from pathlib import Path

from nodeward_agent.checks.base import CheckConfig
from nodeward_agent.checks.daemons import BadReply, DaemonCheck, Detection, Down, Unmeasurable, process_name
from nodeward_common.config import ConfigPath, Name
from nodeward_common.runtime.processes import Finished, Slot, StillRunning

_CONFS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",  # these two are where a configless slurmd keeps its copy
    "/var/spool/slurmd/conf-cache/slurm.conf",
)
_UNHEALTHY = re.compile(r"timed out|Zero Bytes|Connection reset|Broken pipe|authentication error|munge", re.IGNORECASE)


class SlurmdConfig(CheckConfig):
    conf: ConfigPath | None = None
    """The slurm.conf to use. By default `$SLURM_CONF`, or else the usual places, a configless slurmd's included."""
    node: Name | None = None
    """Slurm's name for this node. By default, the top-level `node`."""
    scontrol: str = "scontrol"
    """The `scontrol` program. A bare name is looked for on the `PATH`."""


class Slurmd(DaemonCheck):
    name = "slurmd"
    units = ("slurmd.service",)

    def __init__(self, config: SlurmdConfig | None, detection: Detection, node: str) -> None:
        super().__init__(detection, configured=config is not None)
        self._config = config or SlurmdConfig()
        self._node: str | None = self._config.node or node
        self.address = self._config.node or node
        # SLURM_JWT, for one, would make the call fail.
        self._env = {key: value for key, value in os.environ.items() if not key.startswith("SLURM")}
        self._slot = Slot()
        self._pid: int | None = None

    async def probe(self) -> None:
        finished = await self._show_slurmd(self._node)
        if self._node and _is_unknown_name(finished):
            # A dynamic node is not in slurm.conf, and a host name often differs from the Slurm name. So ask at the
            # default port; but a name that the config states must be the one that answers there.
            local = await self._show_slurmd(None)
            if not self._config.node or _field(local, "Hostname") == self._config.node or self._answered_before():
                finished = local
                if local.code == 0:
                    self._node = None
        self._pid = _read_pid(finished)

    async def find_process(self) -> int | None:
        # From another PID namespace, the id that slurmd states is some other process's.
        return self._pid if self._pid and process_name(self._pid) == "slurmd" else None

    def unanswered(self, cause: str) -> str:
        return f"{super().unanswered(cause)} (a dead munged looks the same)"

    def _answered_before(self) -> bool:
        return self._detection.address(self.name) == self.address

    async def _show_slurmd(self, node: str | None) -> Finished:
        env = self._env | {"SLURM_CONF": self._conf(), "LC_ALL": "C"} | ({"SLURMD_NODENAME": node} if node else {})
        try:
            return await self._slot.run([self._config.scontrol, "show", "slurmd"], timeout=math.inf, env=env)
        except StillRunning as error:
            raise Unmeasurable(f"scontrol is stuck: {error}") from None
        except OSError as error:
            raise Unmeasurable(f"cannot run {self._config.scontrol}: {error.strerror}") from None

    def _conf(self) -> str:
        # Without a file, scontrol retries for a minute or fetches one from slurmctld.
        named = self._config.conf or os.environ.get("SLURM_CONF")
        for path in [Path(named)] if named else map(Path, _CONFS):
            if os.access(path, os.R_OK):
                return str(path)
        raise Unmeasurable(f"cannot read {named}" if named else "found no slurm.conf; set checks.slurmd.conf")


def _is_unknown_name(finished: Finished) -> bool:
    return finished.code < 0 or "Address family '0'" in finished.stderr  # from 24.05 on, scontrol crashes


def _field(finished: Finished, name: str) -> str:
    found = re.search(rf"^{name}\s*=\s*(\S+)", finished.stdout, re.MULTILINE)
    return found[1] if found else ""


def _read_pid(finished: Finished) -> int | None:
    if finished.code == 0:
        pid = _field(finished, "Slurmd PID")
        return int(pid) if pid.isdecimal() else None
    complaint = (finished.stderr.strip().splitlines() or [f"exit code {finished.code}"])[-1]
    if "munge" not in finished.stderr.lower() and "Connection refused" in complaint:
        raise Down("connection refused")
    if _is_unknown_name(finished):
        raise Unmeasurable("slurm.conf seems to have no such node; set checks.slurmd.node")
    if _UNHEALTHY.search(complaint):
        raise BadReply(f"does not answer: {complaint}")
    raise Unmeasurable(complaint)
