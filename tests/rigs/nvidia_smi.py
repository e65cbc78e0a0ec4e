"""A stand-in for nvidia-smi, steered by the same file as the stand-in NVML. `Nvml.install_smi` makes it a program.

Its elements and words are those of drivers 570 to 590 in public reports. The key `3.smi.temperature` makes it alone
show another value.
"""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

CLOCK_EVENTS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "sw_thermal_slowdown": 0x20,
}
CHASSIS_SERIAL, CLUSTER_UUID, JOB = "1820000000042", "c1a55e5e-0000-4000-8000-000000000042", "/home/someone/train"


def elements(gpu):
    def shown(key, form="{}", unit=1):
        return form.format(int(gpu[key], 0) / unit if unit > 1 else gpu[key]) if key in gpu else "N/A"

    def word(key, *words):
        return words[int(gpu[key], 0)] if key in gpu else "N/A"

    def health(shift, *words):
        return ("N/A", *words)[int(gpu.get("fabric_health", "0"), 0) >> shift & 3]

    events, switch, flag = int(gpu.get("clock_events", "0"), 0), ("Disabled", "Enabled"), ("No", "Yes")
    return {
        "product_name": shown("model"),
        "persistence_mode": word("persistence", *switch),
        "mig_mode/current_mig": word("mig", *switch),
        "mig_mode/pending_mig": word("mig_pending" if "mig_pending" in gpu else "mig", *switch),
        "serial": shown("serial"),
        "minor_number": shown("minor"),
        "uuid": shown("uuid"),
        "vbios_version": shown("vbios"),
        "platformInfo/chassis_serial_number": CHASSIS_SERIAL,
        "gpu_recovery_action": word("recovery_action", "None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"),
        "pci/pci_bus_id": shown("pci"),
        "pci/pci_gpu_link_info/pcie_gen/max_link_gen": shown("pcie_generation_max"),
        "pci/pci_gpu_link_info/link_widths/max_link_width": shown("pcie_width_max", "{}x"),
        "pci/pci_gpu_link_info/link_widths/current_link_width": shown("pcie_width", "{}x"),
        "pci/replay_counter": shown("pcie_replays"),
        **{
            f"clocks_event_reasons/clocks_event_reason_{name}": "Active" if events & bit else "Not Active"
            for name, bit in CLOCK_EVENTS.items()
        },
        "fb_memory_usage/total": shown("memory_bytes", "{:.0f} MiB", 1 << 20),
        "bar1_memory_usage/total": "131072 MiB",
        "ecc_mode/current_ecc": word("ecc", *switch),
        "ecc_errors/volatile/sram_correctable": "0",
        "ecc_errors/volatile/sram_uncorrectable_parity": "0",
        "ecc_errors/volatile/dram_correctable": shown("ecc_corrected"),
        "ecc_errors/volatile/dram_uncorrectable": shown("ecc_uncorrected"),
        "ecc_errors/aggregate/dram_uncorrectable": shown("ecc_uncorrected_lifetime"),
        "ecc_errors/aggregate/sram_threshold_exceeded": word("sram_threshold_exceeded", *flag),
        "ecc_errors/channel_repair_pending": word("repair_pending", *flag),
        "ecc_errors/unrepairable_memory": word("unrepairable", *flag),
        "retired_pages/double_bit_retirement/retired_count": shown("retired_pages"),
        "retired_pages/pending_retirement": word("retirement_pending", *flag),
        "remapped_rows/remapped_row_unc": shown("remapped_rows"),
        "remapped_rows/remapped_row_pending": flag[int(gpu.get("remap_pending", 0))],
        "remapped_rows/remapped_row_failure": flag[int(gpu.get("remap_failed", 0))],
        "temperature/gpu_temp": shown("temperature", "{} C"),
        "temperature/gpu_temp_slow_threshold": shown("temperature_slowdown", "{} C"),
        "temperature/gpu_temp_max_gpu_threshold": shown("temperature_max", "{} C"),
        "temperature/memory_temp": shown("memory_temperature", "{} C"),
        "temperature/gpu_temp_max_mem_threshold": shown("memory_temperature_max", "{} C"),
        "gpu_power_readings/average_power_draw": shown("power_milliwatts", "{:.2f} W", 1000),
        "gpu_power_readings/instant_power_draw": shown("power_milliwatts", "{:.2f} W", 1000),
        "gpu_power_readings/current_power_limit": shown("power_limit_milliwatts", "{:.2f} W", 1000),
        "module_power_readings/current_power_limit": "N/A",
        "fabric/state": word("fabric_state", "N/A", "Not Started", "In Progress", "Completed"),
        "fabric/status": "N/A"
        if gpu.get("fabric_state") != "3"
        else "Unknown Error"
        if gpu.get("fabric_status")
        else "Success",
        "fabric/clusterUuid": CLUSTER_UUID,
        "fabric/health/bandwidth": health(0, "Degraded", "Full"),
        "fabric/health/route_recovery_in_progress": health(2, "True", "False"),
        "fabric/health/route_unhealthy": health(4, "True", "False"),
        "fabric/health/access_timeout_recovery": health(6, "True", "False"),
        "fabric/health/incorrect_configuration": health(8, "None", "Incorrect SystemGuid"),
        "processes/process_info/process_name": JOB,
    }


def query(driver, gpus):
    log = ElementTree.Element("nvidia_smi_log")
    ElementTree.SubElement(log, "driver_version").text = driver
    for gpu in gpus:
        top = ElementTree.SubElement(log, "gpu", id=gpu["pci"])
        for path, text in elements(gpu).items():
            element = top
            for tag in path.split("/"):
                element = ElementTree.SubElement(element, tag) if element.find(tag) is None else element.find(tag)
            element.text = text
    ElementTree.indent(log, "\t")
    print('<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">')
    print(ElementTree.tostring(log, "unicode"))


def nvlink(option, gpus):
    for index, gpu in enumerate(gpus):
        print(f"GPU {index}: {gpu['model']} (UUID: {gpu['uuid']})")
        up = int(gpu.get("nvlinks_up", 0))
        if not up:
            print("NVML: Unable to retrieve NVLink information as all links are inActive")
        for link in range(int(gpu["nvlinks"]) if up else 0):
            if option == "--status":
                print(f"\t Link {link}: {'26.562 GB/s' if link < up else '<inactive>'}")
                continue
            errors, recoveries = (0, 0) if link else (gpu["nvlink_errors"], gpu["nvlink_recoveries"])
            for name, value in (("Replay", 0), ("Recovery", recoveries), ("CRC", errors)):
                print(f"\t Link {link}: {name} Errors: {value}")
            print("\t")


def main(*arguments):
    settings = dict(line.split(" ", 1) for line in Path(os.environ["NVML_STAND_IN"]).read_text().splitlines())

    def under(prefix):
        return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}

    gpus = [under(f"{index}.") | under(f"{index}.smi.") for index in range(int(settings["count"]))]
    gpus = [gpu for gpu in gpus if "hidden" not in gpu]
    match arguments:
        case ("--query", "--xml-format"):
            query(settings["driver"], gpus)
        case ("nvlink", "--status" | "--errorcounters" as option):
            nvlink(option, gpus)
        case _:
            sys.exit("ERROR: Option is not recognized. Please run 'nvidia-smi -h' for help.")


if __name__ == "__main__":
    main(*sys.argv[1:])
