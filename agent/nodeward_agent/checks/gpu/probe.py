"""The child process: one look at every GPU, printed as JSON. `survey.py` has its shape.

Whatever touches a GPU can hang in the kernel, so the agent itself touches none. The process ends after each look, which
leaves no GPU open. It starts often, so it imports little.
"""

import contextlib
import fcntl
import json
import os
import signal
import sys

from nodeward_agent.checks.gpu import nvml, sysfs


def main(root: str = "/sys", lock: str = "", lifetime: str = "0") -> None:
    signal.alarm(int(lifetime))  # should the agent be killed, nobody else would end a probe that hangs
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(lock, os.O_RDONLY), fcntl.LOCK_EX)
    survey = sysfs.survey(root)
    nvidia = nvml.survey()
    # One vendor is judged, so that an AMD display chip cannot make up for a missing NVIDIA GPU.
    if not nvidia["gpus"] and {device["vendor"] for device in survey["bus"]} == {"amd"}:
        survey["vendor"] = "amd"
    else:
        survey |= nvidia
    print(f"\n{json.dumps(survey)}")  # on a line of its own, whatever the library may have printed


if __name__ == "__main__":
    main(*sys.argv[1:])
