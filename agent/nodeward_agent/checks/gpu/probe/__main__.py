"""Looking at every GPU when the agent asks.

Whatever touches a GPU can hang in the kernel, so the agent itself touches none. Starting Python costs far more than a
look, so this process stays for the next one. It leaves whenever a new one could see more, or a GPU would stay open.
"""

import contextlib
import fcntl
import functools
import json
import os
import signal
import sys
from typing import Any

from nodeward_agent.checks.gpu.probe import amd, nvml, sysfs
from nodeward_agent.checks.gpu.probe.driver import Driver

_MOST_LOOKS = 200  # bounds whatever the library may leak

_library = nvml.Library()
_driver = functools.cache(Driver)


def look(
    root: str = "/sys",
    had_nvidia: bool = False,
    needs_fabric_manager: bool = False,
    needs_ready_container: bool = False,
) -> dict[str, Any]:
    driver, survey = _driver(root), sysfs.survey(root)
    survey["container_ready"] = driver.container_is_ready()
    if needs_ready_container and not survey["container_ready"]:
        return survey | {"error": nvml.NOT_LOADED, "gpus": []}
    nvidia = _library.survey(driver.libraries())
    # One vendor is judged, so that an AMD display chip cannot make up for a missing NVIDIA GPU.
    only_amd = {device["vendor"] for device in survey["bus"]} == {"amd"}
    if only_amd and not nvidia["gpus"] and not (had_nvidia and all(device["vga"] for device in survey["bus"])):
        return survey | amd.survey(root, survey["bus"]) | {"vendor": "amd"}
    return survey | nvidia | (driver.fabric() if survey["switches"] or needs_fabric_manager else {})


def serve(lock: str) -> None:
    """As the child of a `Worker`, which asks a new process if this one leaves without a reply."""
    for looks, line in enumerate(sys.stdin.buffer, 1):
        request = json.loads(line)
        signal.alarm(request["lifetime"])  # should the agent be killed, nobody else would end a probe that hangs
        locked = _lock(lock)
        survey = look(**request["options"])
        if not request["stay"] or looks == _MOST_LOOKS or not _all_answer(survey) or nvml.holds_a_device():
            _reply(json.dumps(survey))
            return  # the lock and the alarm last until the process has ended
        if locked is not None:
            os.close(locked)
        signal.alarm(0)
        _reply(f"{json.dumps(survey)}\n")


def _lock(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # no agent has run here, or its folder cannot be written
        return None
    return descriptor


def _all_answer(survey: dict[str, Any]) -> bool:
    """After an error the library may remember it, or what it found missing."""
    return bool(survey["gpus"]) and not any(gpu.get("errors") for gpu in survey["gpus"])


def _reply(text: str) -> None:
    with open(sys.stdin.fileno(), "w", closefd=False) as channel:
        channel.write(text)


if __name__ == "__main__":
    if len(sys.argv) == 1:  # run by hand, to save the raw readings
        print(json.dumps(look()))
    else:
        with contextlib.suppress(nvml.Outdated):
            serve(sys.argv[1])
