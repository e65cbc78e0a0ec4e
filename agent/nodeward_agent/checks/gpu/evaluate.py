"""What one GPU's readings mean. No message holds a reading that moves, since each new message is a new report."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.known import Known
from nodeward_agent.checks.gpu.survey import Reading, Survey
from nodeward_agent.checks.trends import WINDOW, Trend
from nodeward_agent.faults import Fault, Verdict

_ERRORS: dict[int, tuple[str, Verdict, str]] = {
    4: ("no_access", "unknown", "the agent is not permitted to open it"),
    8: ("power", "fail", "its power cables are not attached"),
    14: ("inforom", "warn", "its InfoROM is corrupt"),
    15: ("lost", "fatal", "lost: it has fallen off the bus or cannot be reached"),
    16: ("reset_required", "fatal", "refuses work until it is reset"),
    17: ("no_access", "unknown", "the operating system does not let the agent open it"),
}
_RECOVERY_ACTIONS: dict[int, tuple[Verdict, str]] = {
    1: ("fatal", "a GPU reset"),
    2: ("fatal", "a reboot"),
    3: ("warn", "an end to peer-to-peer traffic"),
    4: ("fatal", "a drain and a GPU reset"),
    5: ("warn", "a recovery of the IMEX domain"),
    6: ("fatal", "a bus reset"),
    7: ("fatal", "a reboot"),
}
_RESET_ACTIONS = (1, 4, 6)

_IDLE = 0x1
_SLOWDOWNS: tuple[tuple[str, int, Verdict, str], ...] = (
    ("slowdown", 0x8 | 0x40 | 0x80, "fail", "the hardware keeps slowing its clocks, for heat or power"),
    ("thermal_slowdown", 0x20, "warn", "the driver keeps slowing its clocks, for heat"),
)
_FABRIC_HEALTH: tuple[tuple[int, Verdict, str], ...] = (
    (0, "warn", "has degraded bandwidth"),
    (2, "warn", "is recovering its routes"),
    (4, "fail", "has unhealthy routes"),
    (6, "warn", "is recovering from an access timeout"),
)
_FABRIC_COMPLETE = 3

_TOO_HOT = 95  # where the GPU names no limit of its own
_COOL_BY = 3
# DCGM's limits.
_MOST_RETIRED_PAGES = 63
_MOST_REMAPPED_ROWS = 512
_REPLAYS_A_LANE_AND_MINUTE = {1: 0.15, 2: 0.3, 3: 0.48, 4: 0.96, 5: 1.92}
_NVLINK_ERRORS_FAIL = 100 * WINDOW
_NVLINK_ERRORS_WARN = 1000


def fault(kind: str, verdict: Verdict, title: str, code: int | None = None) -> Fault:
    return Fault(check="gpu", kind=kind, verdict=verdict, title=title, code=code, on_gpu=True)


def shows_reset(earlier: Fault, gpu: Reading) -> bool:
    """Whether something that only a reset takes away has gone. Looking healthy is not enough."""
    if earlier.kind == "recovery_action":
        return earlier.code in _RESET_ACTIONS and gpu.recovery_action == 0
    return earlier.kind == "remap_pending" and gpu.remap_pending is False


def is_latched(found: Fault) -> bool:
    """A pending remap only warns, and is kept because its end is evidence of a reset."""
    return found.fatal or found.kind == "remap_pending"


class GpuJudge:
    """Judges one GPU, and remembers as much of its past as rates and durations need."""

    def __init__(self, config: GpuConfig) -> None:
        self._config = config
        self._trends: defaultdict[str, Trend] = defaultdict(Trend)
        self._slowed_since: dict[str, float] = {}
        self._hot: set[str] = set()
        self._narrow = False

    def faults(self, gpu: Reading, survey: Survey, known: Known, now: float, *, in_grace: bool) -> list[Fault]:
        """`now` is the uptime."""
        links = [*self._nvlink_state(gpu, survey, known), *_fabric(gpu, survey)]
        if links and in_grace:
            links = [fault("links_training", "warn", "its links are not all up yet, so soon after the driver's start")]
        found = (
            *_errors(gpu),
            *_memory(gpu, survey),
            *_modes(gpu),
            *self._heat(gpu),
            *self._slowdown(gpu, now),
            *self._pcie_width(gpu, survey, known),
            *self._rates(gpu, now, in_grace=in_grace),
            *links,
        )
        device = None if gpu.pci else gpu.key
        return [
            replace(
                one,
                pci=gpu.pci,
                device=device,
                gpu_index=gpu.index,
                gpu_uuid=gpu.uuid,
                gpu_serial=gpu.serial,
                gpu_minor=gpu.minor,
            )
            for one in found
        ]

    def _heat(self, gpu: Reading) -> Iterator[Fault]:
        limit = self._config.max_temperature or gpu.temperature_slowdown or _TOO_HOT
        warm = self._reaches("warm", gpu.temperature, gpu.temperature_max)
        if self._reaches("hot", gpu.temperature, limit):
            yield fault("temperature", "fail", f"its temperature has reached the limit of {limit} C")
        elif warm:
            yield fault("temperature", "warn", f"its temperature has reached the rated {gpu.temperature_max} C")
        if self._reaches("memory", gpu.memory_temperature, rated := gpu.memory_temperature_max):
            yield fault("memory_temperature", "warn", f"its memory's temperature has reached the rated {rated} C")

    def _reaches(self, name: str, degrees: int | None, limit: int | None) -> bool:
        """Once hot, it has to cool a little before it counts as cool."""
        hot = bool(degrees and limit and degrees >= limit - (_COOL_BY if name in self._hot else 0))
        (self._hot.add if hot else self._hot.discard)(name)
        return hot

    def _slowdown(self, gpu: Reading, now: float) -> Iterator[Fault]:
        for kind, bits, verdict, title in _SLOWDOWNS:
            if not (gpu.clock_events or 0) & bits:
                self._slowed_since.pop(kind, None)
            elif now - self._slowed_since.setdefault(kind, now) >= self._config.slowdown_after:
                yield fault(kind, verdict, title)

    def _pcie_width(self, gpu: Reading, survey: Survey, known: Known) -> Iterator[Fault]:
        wanted = self._config.pcie_width or _usual_width(gpu, survey, known)
        narrow = bool(gpu.pcie_width and wanted and gpu.pcie_width < wanted)
        # Some cards narrow their link at idle, so only a busy one can show that it is stuck so.
        busy = bool(gpu.busy_percent) or (gpu.clock_events is not None and not gpu.clock_events & _IDLE)
        self._narrow = narrow and (busy or self._narrow or self._config.pcie_width is not None)
        if self._narrow:
            yield fault("pcie_width", "warn", f"its PCIe link is narrower than x{wanted}")

    def _rates(self, gpu: Reading, now: float, *, in_grace: bool) -> Iterator[Fault]:
        def rise(name: str) -> int:
            value = getattr(gpu, name)
            return 0 if value is None else self._trends[name].rise(value, now)

        if rise("ecc_corrected") > (most := self._config.max_corrected_errors):
            yield fault("ecc_rate", "warn", f"over {most:,} corrected ECC errors in ten minutes")
        per_lane = _REPLAYS_A_LANE_AND_MINUTE.get(gpu.pcie_generation_max or 0, _REPLAYS_A_LANE_AND_MINUTE[5])
        if rise("pcie_replays") > (most := math.ceil((gpu.pcie_width_max or 16) * per_lane) * int(WINDOW / 60)):
            yield fault("pcie_replays", "warn", f"over {most:,} PCIe replays in ten minutes")
        if in_grace:  # links count errors while they train
            return
        if (errors := rise("nvlink_errors")) > _NVLINK_ERRORS_FAIL:
            yield fault("nvlink_errors", "fail", f"over {_NVLINK_ERRORS_FAIL:,.0f} NVLink errors in ten minutes")
        elif errors > _NVLINK_ERRORS_WARN:
            yield fault("nvlink_errors", "warn", f"over {_NVLINK_ERRORS_WARN:,} NVLink errors in ten minutes")
        if rise("nvlink_recoveries"):
            yield fault("nvlink_recovery", "warn", "an NVLink had to recover in the last ten minutes")

    def _nvlink_state(self, gpu: Reading, survey: Survey, known: Known) -> Iterator[Fault]:
        up = gpu.nvlinks_up
        # MIG turns the links off, and so does a fabric partition of one GPU or none.
        if up is None or gpu.mig or (survey.fabric_partitioned and not up):
            return
        like = _like(gpu, survey)
        if not survey.switches and self._mig_explains_links(like, known):
            return
        peers = max(peer.nvlinks_up or 0 for peer in like)
        if up < (wanted := self._wanted_links(gpu, known)):
            yield fault("nvlink_down", "fail", f"only {up} of {wanted} NVLinks are up")
        elif self._config.nvlinks is None and up < peers and (up or survey.switches):  # or it may just have no bridge
            title = f"{up} NVLinks are up, and {peers} on a GPU beside it"
            yield fault("nvlink_down", "warn" if up else "fail", title)

    def _wanted_links(self, gpu: Reading, known: Known) -> int:
        return known.most_nvlinks(gpu) if self._config.nvlinks is None else self._config.nvlinks

    def _mig_explains_links(self, gpus: list[Reading], known: Known) -> bool:
        """With no switch between them, each link that MIG turns off is down at one other GPU too."""
        down = [(gpu.mig, max(self._wanted_links(gpu, known) - (gpu.nvlinks_up or 0), 0)) for gpu in gpus]
        turned_off = sum(links for mig, links in down if mig)
        return turned_off > 0 and sum(links for mig, links in down if not mig) <= turned_off


def _like(gpu: Reading, survey: Survey) -> list[Reading]:
    """The GPUs of its model, itself included."""
    return [peer for peer in survey.gpus if peer.model == gpu.model]


def _usual_width(gpu: Reading, survey: Survey, known: Known) -> int:
    """Its own widest, or that of like GPUs as far as its slot allows. NVML's maximum is the card's, in any slot."""
    peers = max(map(known.widest_link, _like(gpu, survey)))
    slot = next((device.slot_width for device in survey.bus if device.pci == gpu.pci), None)
    return max(known.widest_link(gpu), min(peers, slot or peers))


def _errors(gpu: Reading) -> Iterator[Fault]:
    for code in gpu.errors:
        if code in _ERRORS:
            yield fault(*_ERRORS[code])
        elif gpu.answers:
            yield fault("nvml_error", "warn", f"some readings fail with NVML error {code}", code)
        else:
            yield fault("nvml_error", "fail", f"does not answer: NVML error {code}", code)


def _memory(gpu: Reading, survey: Survey) -> Iterator[Fault]:
    if gpu.ecc_uncorrected:
        uncorrected = fault("ecc_uncorrected", "fatal", "uncorrectable ECC errors since the driver started it")
        yield replace(uncorrected, count=gpu.ecc_uncorrected, cumulative=True)
    if gpu.remap_failed:
        yield fault("remap_failed", "fatal", "a row remap failed, so the GPU needs replacing")
    if gpu.sram_threshold_exceeded:
        yield fault("sram_threshold", "fatal", "uncorrectable SRAM errors have passed their threshold")
    if gpu.unrepairable or gpu.retirement_failed:
        yield fault("unrepairable_memory", "fatal", "has bad memory that cannot be taken out of use")
    if survey.vendor == "nvidia" and (gpu.retired_pages or 0) >= _MOST_RETIRED_PAGES:
        yield fault("retired_pages", "fatal", "has no room to retire more pages, so the GPU needs replacing")
    if (gpu.remapped_rows or 0) >= _MOST_REMAPPED_ROWS:
        yield fault("remapped_rows", "warn", "has used up its spare rows")
    if gpu.remap_pending:
        yield fault("remap_pending", "warn", "a row remap waits for the next GPU reset")
    if gpu.retirement_pending or gpu.repair_pending:
        yield fault("retirement_pending", "warn", "a page retirement or a repair waits for the next GPU reset")


def _modes(gpu: Reading) -> Iterator[Fault]:
    if action := gpu.recovery_action:
        verdict, wish = _RECOVERY_ACTIONS.get(action, ("warn", f"recovery action {action}"))
        yield fault("recovery_action", verdict, f"the driver asks for {wish}", action)
    if gpu.mig != gpu.mig_pending:
        yield fault("mig_pending", "warn", "a change of MIG mode waits for the next GPU reset")


def _fabric(gpu: Reading, survey: Survey) -> Iterator[Fault]:
    if not gpu.fabric_state:
        return
    if gpu.fabric_state != _FABRIC_COMPLETE:
        if survey.fabric_partitioned:  # it joins when its partition is activated
            return
        # Beside its own switches such a GPU runs no CUDA. In a rack-scale domain it may simply not be assigned yet.
        yield fault("fabric", "fail" if survey.switches else "warn", "has not joined the NVLink fabric")
    elif gpu.fabric_status:
        yield fault("fabric", "fail", f"could not join the NVLink fabric: NVML error {gpu.fabric_status}")
    health = gpu.fabric_health or 0
    for shift, verdict, title in _FABRIC_HEALTH:
        if health >> shift & 0b11 == 1:  # 0 is "not supported", and 2 is "fine"
            yield fault("fabric_health", verdict, f"its NVLink fabric {title}", shift)
    if health >> 8 & 0xF >= 2:
        yield fault("fabric_health", "fail", "its NVLink fabric is misconfigured", 8)
