"""Slurm on Kubernetes, where slurmd is a pod. The platform's operator drains Slurm, and we confirm that it did."""

import asyncio
import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NoReturn

from nodeward_common.api.resources import ClaimKind
from nodeward_common.protocol.health import SEVERITY, Status
from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.reasons import Code
from nodeward_controller.schedulers.base import Plan, SchedulerError, Write
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.kubernetes.pods import Pod
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmClient, SlurmNode
from nodeward_controller.schedulers.slurm.config import PodsConfig, SlurmConfig
from nodeward_controller.schedulers.slurm.reader import SlurmReader
from nodeward_controller.turns import in_turns


class SlurmOperator(Code):
    SLURMD_UNREGISTERED = "Slurm lists no node for the pod {pod}, so its drain cannot be confirmed"
    OPERATOR_HAS_NOT_DRAINED = "the Slurm operator has not yet drained {slurm_node}"
    OPERATOR_HAS_NOT_UNDRAINED = "the Slurm operator has not yet undrained {slurm_node}"


@dataclass(frozen=True, slots=True)
class _Slurmd:
    pod: Pod
    node: SlurmNode | None
    """None until it has registered."""


class HostedSlurmScheduler(SlurmReader):
    saves_within = 0.0  # no hold is written to it
    runs_on_the_machines = False
    drains_first = True
    has_labels = False

    def __init__(
        self,
        client: SlurmClient,
        slurm: SlurmConfig,
        config: PodsConfig,
        api: Api,
        kubernetes: KubernetesScheduler,
        clock: Clock,
    ) -> None:
        super().__init__(client, slurm, clock)
        path = f"/api/v1/namespaces/{config.namespace}/pods" if config.namespace else "/api/v1/pods"
        self._pods = Informer(api, path, Pod.parse, {"labelSelector": config.selector})
        self._prefixes = config.operator_prefixes
        self._kubernetes = kubernetes
        self._machines: dict[str, list[_Slurmd]] = {}

    def plan(self, node: str, desired: DesiredState) -> Plan:
        for slurmd in self._machines.get(node, ()):
            if desired.holds and slurmd.node is None and slurmd.pod.ready:
                return Plan(waiting=SlurmOperator.SLURMD_UNREGISTERED(pod=str(slurmd.pod)))
            if desired.holds and slurmd.node and not states.is_out(slurmd.node):
                return Plan(waiting=SlurmOperator.OPERATOR_HAS_NOT_DRAINED(slurm_node=slurmd.node.name))
            reopening = desired.releasing and not desired.holds and not self._kubernetes.is_closed(node)
            if reopening and slurmd.pod.ready and slurmd.node and self._drained_by_operator(slurmd.node):
                return Plan(waiting=SlurmOperator.OPERATOR_HAS_NOT_UNDRAINED(slurm_node=slurmd.node.name))
        return Plan()

    def removal(self, node: str) -> Write | None:
        return None  # the operator does it

    async def _poll(self) -> NoReturn:
        listed = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.keep(listed.set))
            await listed.wait()
            await super()._poll()

    async def _assign(self, nodes: list[SlurmNode]) -> Collection[str]:
        # Afresh on every pass: a pod, and with it a Slurm name, moves from machine to machine.
        by_name = {node.name: self._note(node) async for node in in_turns(nodes)}
        by_comment = {_pod_in_comment(node): node async for node in in_turns(by_name.values())}
        async for gone in in_turns(self._last_read.keys() - by_name.keys()):
            self._forget(gone)
        machines = defaultdict(list)
        if (pods := await self._pods.snapshot()) is None:
            raise SchedulerError("the slurmd pods cannot be read")
        async for pod in in_turns(pods):
            if pod.node and not pod.finished:
                names = (pod.hostname, pod.name, pod.node, pod.node.partition(".")[0])
                named = next((by_name[name] for name in names if name in by_name), None)
                machines[pod.node].append(_Slurmd(pod, by_comment.get(str(pod), named)))
        self._machines = dict(machines)
        return self._machines

    def _listing_on(self, machine: str) -> Listing | None:
        listings = [self._listing(machine, slurmd) for slurmd in self._machines.get(machine, ())]
        return functools.reduce(_merge, listings) if listings else None

    def _slurm_nodes_on(self, node: str) -> list[SlurmNode]:
        return [slurmd.node for slurmd in self._machines.get(node, ()) if slurmd.node]

    def _listing(self, machine: str, slurmd: _Slurmd) -> Listing:
        if slurmd.node is None:
            return Listing(checks=(_health(slurmd, unresponsive=False),))
        unresponsive = self._is_unresponsive(slurmd.node)
        listing = self._listing_of(slurmd.node)
        if slurmd.node.reason.startswith(self._prefixes):
            listing = as_the_operators(listing, cordoned=self._kubernetes.is_closed(machine))
        return replace(listing, marks=(), ours_to_resume=False, checks=(_health(slurmd, unresponsive=unresponsive),))

    def _drained_by_operator(self, node: SlurmNode) -> bool:
        return states.is_closed(node) and node.reason.startswith(self._prefixes)


def as_the_operators(listing: Listing, *, cordoned: bool) -> Listing:
    """Its drain, or the DOWN that it sets when a pod ends, is no colleague's claim."""
    claims = tuple(each for each in listing.claims if each.kind is not ClaimKind.CORDON)
    # Under a cordon in Kubernetes, the drain is only the echo of that.
    return replace(listing, claims=claims, signals=(), outside_cordon=None if cordoned else listing.outside_cordon)


def _health(slurmd: _Slurmd, *, unresponsive: bool) -> Check:
    pod, check = slurmd.pod, functools.partial(Check, "slurmd", source="slurm")
    if pod.terminating_for is not None or pod.phase == "Pending":  # a rollout says nothing about the machine
        return check(Status.UNKNOWN, f"the pod {pod} is starting or stopping")
    if not pod.ready:
        return check(Status.FAIL, f"the pod {pod} is not ready")
    if slurmd.node is None:
        return check(Status.UNKNOWN, f"Slurm lists no node for the pod {pod}")
    if unresponsive:
        return check(Status.FAIL, f"the pod {pod} does not answer Slurm")
    return check(Status.OK, f"the pod {pod} is ready, as the Slurm node {slurmd.node.name}")


def _merge(one: Listing, other: Listing) -> Listing:
    """Two slurmd pods on one machine: the worse of each."""
    return replace(
        one,
        problem=one.problem or other.problem,
        down=one.down or other.down,
        closed=one.closed or other.closed,
        outside_cordon=one.outside_cordon or other.outside_cordon,
        claims=tuple(dict.fromkeys(one.claims + other.claims)),
        signals=one.signals + other.signals,
        gpus=one.gpus + other.gpus,
        checks=(max(*one.checks, *other.checks, key=lambda check: SEVERITY[check.status]),),
    )


def _pod_in_comment(node: SlurmNode) -> str | None:
    """Slinky names the pod in the Slurm node's comment."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        comment = json.loads(node.comment)
        return f"{comment['namespace']}/{comment['podName']}"
    return None
