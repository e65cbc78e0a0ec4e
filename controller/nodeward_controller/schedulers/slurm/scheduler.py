"""Slurm on the machines themselves, where we drain and undrain its nodes."""

import functools

from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.schedulers.base import Plan, Write, Written
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmClient, SlurmNode
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.reader import SlurmReader, translated


class SlurmPlan(Code):
    STATE_SET = "set {slurm_node} to {state} in Slurm"
    OUT_ALREADY = "Slurm has it out already ({reason}); our hold is written when that lifts"
    STILL_DOWN = "Slurm still has it DOWN; once it is mended, run `scontrol update NodeName={slurm_node} State=RESUME`"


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
        # Only a name that Slurm itself listed: it also takes ALL, ranges and the names of node sets.
        perform = functools.partial(self._update, seen.name, update)
        state_set = SlurmPlan.STATE_SET(slurm_node=seen.name, state=update.state)
        if update.state != "DRAIN":
            return Plan(Write("uncordoned", state_set, perform))
        if states.is_closed(seen):
            return Plan(Write("marked", Written.MARKED(node=node, scheduler="Slurm"), perform))
        return Plan(Write("cordoned", state_set, perform))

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

    async def _update(self, slurm_name: str, update: states.Update) -> None:
        with translated():
            await self._client.update([slurm_name], update.state, update.reason)


def _remark(node: SlurmNode, desired: DesiredState) -> Reason | None:
    if desired.holds and states.is_theirs(node):
        return SlurmPlan.OUT_ALREADY(reason=states.quoted(node))
    if not desired.holds and node.base == "DOWN":
        return SlurmPlan.STILL_DOWN(slurm_node=node.name)
    return None
