"""A fault in a word or two. `sinfo -R` shows 20 characters of a reason, and `nodeward: ` takes 10 of them."""

from nodeward_common.protocol.health import BUILT_IN_CHECKS, CheckResult, Status

NODE_DOWN = "node down"

_NUMBERED = {"xid": "Xid", "sxid": "SXid"}
_KINDS = {
    "GPU lost": "lost missing count fallen_off_bus",
    "GPU hung": "hang",
    "GPU hot": "temperature amdgpu_overheated",
    "GPU slow": "slowdown",
    "GPU power": "power",
    "GPU ECC": "ecc_uncorrected sram_threshold amdgpu_uncorrectable",
    "GPU memory": "remap_failed unrepairable_memory retired_pages amdgpu_bad_pages",
    "GPU error": "reset_required recovery_action init_failed nvml_error uvm_fatal amdgpu_unusable xid",
    "GPU driver": "driver_missing driver_mismatch",
    "NVLink": "nvlink_down nvlink_errors links_training",
    "NVSwitch": "fabric fabric_health fabric_manager sxid",
    "IB down": "port_down port_missing port_count",
    "IB slow": "port_rate",
    "IB flaps": "port_flap",
    "NIC error": "mlx5_firmware_dead mlx5_unrecoverable mlx5_firmware_not_started efa_dead",
    "panic": "kernel_panic",
    "CPU MCE": "mce",
    "firmware": "firmware_fatal",
    "RAM ECC": "memory_uncorrected",
    "PCIe error": "pcie_fatal pcie_fatal_received",
    "NVMe lost": "nvme_lost",
    "RAID error": "raid_failed",
    "XFS error": "xfs_shut_down",
    "read-only": "read_only",
    "disk full": "disk_space disk_inodes",
    "no mount": "mount_missing",
    "bad mount": "mount_hung mount_error",
    "low memory": "memory",
    "clock sync": "clock",
    "unit down": "unit restart_loop",
}
BY_KIND = {kind: headline for headline, kinds in _KINDS.items() for kind in kinds.split()}


def headline_of(result: CheckResult) -> str | None:
    """None where the check's name has to do. Every user can read it, so it has no word that the node chose."""
    if result.name not in BUILT_IN_CHECKS:
        return None
    failing = (each for each in result.findings if each.status is Status.FAIL)
    if (worst := min(failing, key=lambda each: (not each.fatal, each.code is None), default=None)) is None:
        return None
    if worst.kind in _NUMBERED and worst.code is not None:
        return f"{_NUMBERED[worst.kind]} {worst.code}"[:20]
    return BY_KIND.get(worst.kind)
