"""The `compare-gpus` command."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from nodeward_agent.checks.gpu import smi
from nodeward_agent.checks.gpu.census import start_error
from nodeward_agent.checks.gpu.comparison import Compared, Sample
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.prober import Broken, Hung, Prober
from nodeward_agent.config import AgentConfig
from nodeward_common.text import count, one_line


async def compare_command(config: AgentConfig, program: str | None, save: Path, *, as_json: bool) -> int:
    try:
        sample = await _take_sample(config.checks.gpu or GpuConfig(), config.state_dir, program)
    except (Broken, Hung, smi.NoAnswer) as error:
        print(f"cannot compare: {error}", file=sys.stderr)
        return 2
    compared = list(sample.compare())
    if as_json:
        print(json.dumps({"readings": [each.model_dump() for each in compared]}, indent=2))
    else:
        _show(compared, len(sample.before.gpus))
    try:
        _save(sample, save)
    except OSError as error:
        print(f"cannot save the readings in {save}: {error.strerror}; name another file with --save", file=sys.stderr)
        return 2
    print(f"saved the readings in {save}, with serials and UUIDs replaced", file=sys.stderr)
    return int(any(each.verdict == "differs" for each in compared))


async def _take_sample(config: GpuConfig, state_dir: Path, program: str | None) -> Sample:
    prober = Prober(state_dir, one_off=True)
    before = await prober.survey(config)
    if before.vendor != "nvidia":
        raise Broken("this machine's GPUs are not NVIDIA's")
    if not before.gpus:
        raise Broken("NVML lists no GPU" if before.error is None else start_error(before)[2])
    shown = await smi.ask(program, before.library, config.timeout)
    return Sample(before=before, nvidia_smi=tuple(shown), after=await prober.survey(config)).anonymous()


def _save(sample: Sample, path: Path) -> None:
    path.write_text(sample.model_dump_json(indent=2, exclude_none=True) + "\n")


def _show(compared: Sequence[Compared], gpus: int) -> None:
    differing = [each for each in compared if each.verdict == "differs"]
    for each in differing:
        ours, theirs = ("nothing" if value is None else ascii(value) for value in (each.ours, each.theirs))
        print(one_line(f"{each.gpu}: {each.reading}: the agent reads {ours}, and nvidia-smi {theirs}", 300))
    if unconfirmed := dict.fromkeys(each.reading for each in compared if each.verdict == "unconfirmed"):
        print(f"not shown by nvidia-smi, so not compared: {', '.join(unconfirmed)}")
    same = sum(each.verdict == "same" for each in compared)
    print(f"{count(gpus, 'GPU')}: {count(same, 'reading')} the same, {count(len(differing), 'difference')}")
