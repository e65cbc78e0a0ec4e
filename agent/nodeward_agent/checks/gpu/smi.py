"""Asking nvidia-smi, as a second opinion on the probe's readings."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from nodeward_common.runtime.processes import Finished, Slot, StillRunning
from nodeward_common.text import describe_exit, one_line

Shown = dict[str, str]
"""What it shows of one GPU, by path: `temperature/gpu_temp` is `41 C`, and `nvlink/0/CRC Errors` is `0`."""

_MAX_OUTPUT = 16 * 1024 * 1024  # it lists every clock rate that each GPU supports


class NoAnswer(Exception):
    pass


async def ask(program: str | None, library: str | None, timeout: float) -> list[Shown]:
    """`library` is the NVML that the probe loaded. A driver in another root has its nvidia-smi there too."""
    env = os.environ | {"LC_ALL": "C"}
    folders = os.get_exec_path()
    if library and "/" in library:
        env["LD_PRELOAD"] = library
        folders[:0] = [str(above / "bin") for above in Path(library).parents[1:3]]
    program = program or shutil.which("nvidia-smi", path=os.pathsep.join(folders)) or "nvidia-smi"
    slot = Slot()

    async def run(*arguments: str) -> Finished:
        try:
            return await slot.run([program, *arguments], timeout=timeout, env=env, max_output=_MAX_OUTPUT)
        except (TimeoutError, StillRunning):
            raise NoAnswer(f"{program} gave no answer within {timeout:g}s") from None
        except OSError as error:
            raise NoAnswer(f"cannot run {program}: {error.strerror}; name it with --nvidia-smi") from None

    query = await run("--query", "--xml-format")
    try:
        gpus = read_query(query.stdout)
    except ElementTree.ParseError:
        said = one_line(query.stderr or query.stdout, 200)
        raise NoAnswer(f"{program} printed no XML: {describe_exit(query.code, said)}") from None
    for option in ("--status", "--errorcounters"):  # these fail where there is no NVLink
        links = read_links((await run("nvlink", option)).stdout)
        gpus = [gpu | links.get(gpu.get("uuid", ""), {}) for gpu in gpus]
    return gpus


def read_query(xml: str) -> list[Shown]:
    log = ElementTree.fromstring(xml)
    driver = {"driver_version": log.findtext("driver_version", "N/A")}
    return [driver | dict(_leaves(gpu, "")) for gpu in log.iterfind("gpu")]


def _leaves(element: ElementTree.Element, above: str) -> Iterator[tuple[str, str]]:
    for child in element:
        if len(child):
            yield from _leaves(child, f"{above}{child.tag}/")
        else:
            yield above + child.tag, (child.text or "").strip()


def read_links(text: str) -> dict[str, Shown]:
    """By UUID. A line is `Link 0: 26.562 GB/s` or `Link 0: CRC Errors: 0`."""
    _, *parts = re.split(r"^GPU \d+: .*\(UUID: (\S+)\)", text, flags=re.MULTILINE)
    gpus = {}
    for uuid, lines in zip(parts[::2], parts[1::2], strict=True):
        found = re.findall(r"^\s*Link (\d+): (?:(.+): )?(.+)$", lines, re.MULTILINE)
        gpus[uuid] = {f"nvlink/{link}/{name or 'speed'}": value.strip() for link, name, value in found}
        if "all links are inactive" in lines.lower():
            gpus[uuid]["nvlink/all/speed"] = "<inactive>"
    return gpus
