"""Slurm on the machines themselves, where we drain and undrain its nodes."""

import functools

from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.schedulers.base import Outdated, Plan, Write, Written
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmClient, SlurmNode
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.reader import SlurmReader, translated


class SlurmPlan(Code):
    STATE_SET = "set {slurm_node} to {state} in Slurm"
    OUT_ALREADY = "Slurm has it out already ({reason}); our hold is written when that lifts"
    STILL_DOWN = "Slurm still has it DOWN; once it is mended, run `scontrol update NodeName={slurm_node} State=RESUME`"
    POWERING_UP = (
        "Slurm is powering {slurm_node} up for a job, which a drain would end; "
        "our hold is stored, and is written once the node is up"
    )
    REGISTRATION_INVALID = (
        "Slurm lifts no drain from {slurm_node} while its registration is invalid; "
        "the release is stored, and is written once slurmd has registered with all that slurm.conf gives it"
    )


class SlurmScheduler(SlurmReader):
    saves_within = 15.0  # slurmctld puts a save off for up to 5 s, and then has to make it
    drains_first = False
    has_labels = False

    def __init__(self, client: SlurmClient, config: SlurmConfig, clock: Clock) -> None:
        super().__init__(client, config.poll_interval, clock)
        self._names = config.names
        self._nodes: dict[str, SlurmNode] = {}

    def plan(self, node: str, desired: DesiredState) -> Plan:
        seen = self._nodes[node]
        update = states.update_for(seen, desired)
        if update is None:
            return Plan(remark=_remark(seen, desired))
        if update.closes and states.is_powering_up_for_a_job(seen):
            return Plan(waiting=SlurmPlan.POWERING_UP(slurm_node=seen.name))
        if not update.closes and "INVALID_REG" in seen.flags:
            return Plan(waiting=SlurmPlan.REGISTRATION_INVALID(slurm_node=seen.name))
        # Only a name that Slurm itself listed: it also takes ALL, ranges and the names of node sets.
        perform = functools.partial(self._update, seen, update)
        state_set = SlurmPlan.STATE_SET(slurm_node=seen.name, state=update.state)
        if not update.closes:
            return Plan(Write("uncordoned", state_set, perform))
        if not states.is_closed(seen):
            return Plan(Write("cordoned", state_set, perform))
        summary = Written.MARKED(node=node, scheduler="Slurm") if update.state in seen.flags else state_set
        return Plan(Write("marked", summary, perform))

    def removal(self, node: str) -> Write | None:
        seen = self._nodes[node]
        if "DYNAMIC_NORM" not in seen.flags:
            return None

        async def perform() -> None:
            with translated():
                await self._client.delete(seen.name)

        return Write("removed", Written.DEREGISTERED(node=node, scheduler="Slurm"), perform)

    def _assign(self, nodes: list[SlurmNode]) -> dict[str, Listing]:
        self._nodes = {self._names.get(node.name, node.name): node for node in nodes}
        return {
            name: states.listing(node, unresponsive=self._is_unresponsive(node)) for name, node in self._nodes.items()
        }

    def _slurm_nodes_on(self, node: str) -> list[SlurmNode]:
        return [self._nodes[node]] if node in self._nodes else []

    async def _update(self, seen: SlurmNode, update: states.Update) -> None:
        with translated():
            if update.closes and states.may_be_powered_up(seen):
                await self._keep_new_jobs_off(seen.name)
            await self._client.update([seen.name], update.state, update.reason)

    async def _keep_new_jobs_off(self, slurm_name: str) -> None:
        """A job may have got the node since our read. NOT_RESPONDING ends no job, and Slurm then gives it no other."""
        await self._client.update([slurm_name], "NOT_RESPONDING")
        await self._read_nodes()
        seen = self._last_read.get(slurm_name)
        if seen is None or states.is_powering_up_for_a_job(seen) or states.is_out(seen):
            raise Outdated(f"{slurm_name} has changed in Slurm")


def _remark(node: SlurmNode, desired: DesiredState) -> Reason | None:
    if desired.holds and not states.is_ours(node):
        return SlurmPlan.OUT_ALREADY(reason=states.quoted(node))
    if not desired.holds and node.base == "DOWN" and not states.is_away(node):
        return SlurmPlan.STILL_DOWN(slurm_node=node.name)
    return None
