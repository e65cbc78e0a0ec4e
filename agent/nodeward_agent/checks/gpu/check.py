"""The `gpu` check."""

from nodeward_agent.checks.gpu.census import census, confirms, expected_gpus
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.evaluate import GpuJudge, fault, is_latched, shows_reset
from nodeward_agent.checks.gpu.grace import Grace
from nodeward_agent.checks.gpu.inventory import Inventory
from nodeward_agent.checks.gpu.prober import Broken, Hung, Prober
from nodeward_agent.checks.gpu.survey import Survey
from nodeward_agent.checks.latched import LatchingCheck
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.faults import Fault
from nodeward_agent.latches import Latches
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.text import count

_INTERVAL_WITHOUT_GPUS = 600.0


class GpuCheck(LatchingCheck):
    name = "gpu"

    def __init__(self, config: GpuConfig | None, latches: Latches, inventory: Inventory, prober: Prober) -> None:
        super().__init__(latches, inventory)
        self._required = config is not None
        self._applies = True
        self._config = config or GpuConfig()
        self._prober = prober
        self._grace = Grace(inventory.driver, latches.boot_id, self._config.boot_grace, one_off=inventory.one_off)
        self._judges: dict[str, GpuJudge] = {}
        self._last: CheckResult | None = None
        self.interval = self._config.interval
        self.deadline = 2 * self._config.timeout + 5  # the probe keeps its own time, and may have to run again

    async def measure(self) -> CheckResult:
        self.interval = self._config.interval
        try:
            result = self._judge(await self._survey())
        except Hung as error:
            result = self._result([fault("hang", "fail" if self._applies else "unknown", str(error))])
        except Broken as error:
            result = self._result([fault("probe", "unknown", str(error))])
        self._last = result
        return result

    def close(self) -> None:
        self._prober.close()

    async def _survey(self) -> Survey:
        while True:
            lifted_at = self._latches.unlatched_at
            survey = await self._prober.survey(
                self._config,
                had_nvidia=self._inventory.learnt.has_nvidia,
                needs_ready_container=self._grace.needs_ready_container(self._latches.clock()),
            )
            if self._latches.unlatched_at == lifted_at:  # or what was read before a reset would be latched after it
                return self._inventory.named(survey)

    def _judge(self, survey: Survey) -> CheckResult:
        config, inventory, now = self._config, self._inventory, self._latches.clock()
        known = inventory.learnt.gpus
        inventory.learn(survey)
        in_grace = self._grace.holds(survey, now)
        expected = expected_gpus(config, survey, inventory.learnt.most)
        if self._required and config.expected is None and not survey.on_bus(for_guest=True):
            expected = max(expected, 1)
        found = list(census(config, survey, expected, inventory.learnt, in_grace=in_grace))
        self._judges = {gpu.key: self._judges.get(gpu.key) or GpuJudge(config) for gpu in survey.gpus}
        for gpu in survey.gpus:
            found += self._judges[gpu.key].faults(gpu, survey, inventory.learnt, now, in_grace=in_grace)
        self._latch(survey, found)
        if inventory.learnt.gpus != known:
            self._latches.announce()  # the kernel check can now name the GPUs in its findings

        present = [one for one in found if not is_latched(one)]
        if survey.gpus or self._required:
            result = self._result(present, _healthy(survey))
        else:
            result = self._result(present, "no GPU here", skipped=Reason.NOT_DETECTED)
        self._applies = result.status is not Status.SKIPPED
        inventory.publish(survey.gpus, now, reporting_anyway=result != self._last)
        self.interval = self._pace(survey, result)
        return result

    def _latch(self, survey: Survey, found: list[Fault]) -> None:
        for earlier in self._latches.held(self.name):
            for gpu in survey.gpus:
                if gpu.pci and pci_slot(gpu.pci) == pci_slot(earlier.pci) and shows_reset(earlier, gpu):
                    # The reset came some time after `earlier` was last seen. A later fault may have come after it.
                    self._latches.reset_gpu(gpu.pci, seen_by=earlier.seen_at)
        self._latches.observe(filter(is_latched, found))
        self._latches.confirm(lambda suspect: confirms(suspect, survey, found))
        self._latches.commit()

    def _pace(self, survey: Survey, result: CheckResult) -> float:
        if not self._applies and not survey.bus:
            return _INTERVAL_WITHOUT_GPUS
        # Without persistence each look starts the GPU up again. A failure that can pass is still followed closely.
        can_pass = result.status is Status.FAIL and not result.fatal
        if any(gpu.persistence is False for gpu in survey.gpus) and not can_pass:
            return max(self._config.interval, self._config.interval_without_persistence)
        return self._config.interval


def _healthy(survey: Survey) -> str:
    models = ", ".join(sorted({gpu.model for gpu in survey.gpus if gpu.model}))
    driver = next((f", driver {gpu.driver}" for gpu in survey.gpus if gpu.driver), "")
    return f"{count(len(survey.gpus), 'GPU')}{models and f' ({models})'}{driver}"
