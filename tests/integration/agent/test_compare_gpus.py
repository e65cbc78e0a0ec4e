"""`nodeward-agent compare-gpus`, between a stand-in NVML and a stand-in nvidia-smi."""

import json
import os
import subprocess
import sys

import pytest

from nodeward_agent.checks.gpu.comparison import Sample
from nodeward_agent.checks.gpu.smi_rules import RULES
from nodeward_agent.checks.gpu.survey import Reading, Survey
from tests.rigs import nvidia_smi
from tests.rigs import nvml as stand_in
from tests.rigs.agents import agent_command, write_config
from tests.rigs.nvml import serial, uuid

RARE_READINGS = {"retired_pages": 2, "retirement_pending": 0, "repair_pending": 0, "unrepairable": 0}


@pytest.fixture
def compare(tmp_path, nvml):
    def compare(*options):
        env = os.environ | {"PATH": str(tmp_path / "bin")}
        return subprocess.run([*command, *options], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    command = agent_command("compare-gpus", write_config(tmp_path, '[checks.gpu]\nsysfs = "sys"\n'))
    nvml.install_smi(tmp_path / "bin")
    return compare


def test_every_reading_from_nvml_has_a_rule():
    others = {"index", "answers", "errors", "pci"}, {"busy_percent", "retirement_failed"}  # to match GPUs by; AMD's
    assert {name.partition(".")[0] for name in RULES} == set(Reading.model_fields).difference(*others)


def test_readings_that_agree_pass_and_are_saved_with_nothing_that_names_the_machine(compare, nvml, tmp_path):
    nvml.set(1, remap_failed=1, ecc_uncorrected=3, recovery_action=1, clock_events=0x48, nvlinks_up=17, nvlink_errors=9)
    nvml.set(2, mig=1, nvlinks_up=0, nvlink_errors=None, nvlink_recoveries=None, fabric_state=2)
    nvml.set(3, fabric_health=0x29A, fabric_status=999, **RARE_READINGS, **{"smi.temperature": 43})
    done = compare("--json")
    readings = json.loads(done.stdout)["readings"]
    assert (done.returncode, {each["verdict"] for each in readings}) == (0, {"same"}), readings
    assert {each["reading"] for each in readings} == set(RULES)

    saved = (tmp_path / "gpu-readings.json").read_text()
    private = (*map(serial, range(4)), *map(uuid, range(4)), nvidia_smi.CHASSIS_SERIAL, nvidia_smi.CLUSTER_UUID)
    assert [text for text in (*private, nvidia_smi.JOB) if text in saved + done.stdout] == []
    sample = Sample.model_validate_json(saved)
    assert [each.model_dump() for each in sample.compare()] == readings
    assert len({gpu.serial for gpu in sample.before.gpus}) == len({gpu.uuid for gpu in sample.before.gpus}) == 4
    assert not (tmp_path / "state").exists()


def test_the_probe_prints_its_readings_when_it_is_run_by_hand(nvml):
    printed = subprocess.check_output([sys.executable, "-m", "nodeward_agent.checks.gpu.probe"], timeout=120)
    assert [gpu.uuid for gpu in Survey.model_validate_json(printed).gpus] == [uuid(index) for index in range(4)]


def test_each_difference_is_printed(compare, nvml):
    nvml.set(0, **{"smi.temperature": 60, "smi.serial": "1659999999999", "smi.nvlinks_up": 16})
    nvml.set(1, sram_threshold_exceeded=None, unrepairable=0, **{"smi.sram_threshold_exceeded": 1})
    nvml.set(2, **{"smi.hidden": 1})
    nvml.set(3, vbios=stand_in.UNKNOWN, **{"smi.vbios": "N/A", "smi.model": "N/A"})
    done = compare()
    *lines, summary = done.stdout.splitlines()
    assert lines == [
        "GPU 0 (0000:1a:00.0): serial: the agent reads '0000000000000', and nvidia-smi '0000000000004'",
        "GPU 0 (0000:1a:00.0): temperature: the agent reads 41, and nvidia-smi 60",
        "GPU 0 (0000:1a:00.0): nvlinks_up: the agent reads 18, and nvidia-smi 16",
        "GPU 1 (0000:2a:00.0): sram_threshold_exceeded: the agent reads nothing, and nvidia-smi True",
        "GPU 2 (0000:3a:00.0): listed: the agent reads True, and nvidia-smi False",
        "GPU 3 (0000:4a:00.0): errors: the agent reads 'NVML error 999', and nvidia-smi nothing",
        "not shown by nvidia-smi, so not compared: model",
    ]
    assert (done.returncode, summary.endswith("6 differences")) == (1, True)


def test_a_driver_containers_own_nvidia_smi_is_used(compare, nvml, tmp_path):
    nvml.library.unlink()
    (tmp_path / "bin/nvidia-smi").unlink()
    nvml.install(tmp_path / "run/nvidia/driver/usr/lib64", "570.86.15")
    nvml.install_smi(tmp_path / "run/nvidia/driver/usr/bin")
    assert compare().returncode == 0


@pytest.mark.parametrize(
    ("init", "options", "cause"),
    [
        (stand_in.NOT_LOADED, [], "driver is not loaded"),
        (0, ["--nvidia-smi", "absent"], "cannot run absent"),
        (0, ["--nvidia-smi", "/bin/false"], "printed no XML: exit code 1"),
        (0, ["--save", "absent/readings.json"], "cannot save"),
    ],
)
def test_what_stands_in_the_way_is_named(compare, nvml, tmp_path, init, options, cause):
    nvml.set(init=init)
    done = compare(*options)
    assert (done.returncode, cause in done.stderr, (tmp_path / "gpu-readings.json").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("shown", "verdict"), [("4", "differs"), ("7", "same"), ("10", "differs"), ("Unknown Error", "differs")]
)
def test_a_counter_that_moves_must_lie_between_the_readings_before_and_after(shown, verdict):
    before, after = (Survey(gpus=[Reading(index=0, pci="0000:1a:00.0", pcie_replays=count)]) for count in (5, 9))
    gpus = [{"pci/pci_bus_id": f"00000000:{bus}:00.0", "pci/replay_counter": shown} for bus in ("1A", "2A")]
    compared = Sample(before=before, nvidia_smi=gpus, after=after).compare()
    assert [(each.reading, each.verdict) for each in compared] == [("pcie_replays", verdict), ("listed", "differs")]
