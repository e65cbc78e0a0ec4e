"""What the HTTP API accepts. Unknown fields are errors here: a misspelt option must not be a silent default."""

import hashlib
import operator
from collections import Counter
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from nodeward_common.api.resources import Mode
from nodeward_common.config import Duration, Section, TestName
from nodeward_common.selectors import SelectorText

MANUAL_HOLD = "manual"


def _encodable(text: str) -> str:
    text.encode()  # a lone surrogate passes JSON, and nothing after it
    return text


def _else_say(form: str) -> WrapValidator:
    """Words for people, in place of the pattern that the schema keeps for programs."""

    def explain(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            if not isinstance(value, str):
                raise
            raise ValueError(f"must be {form}, not {value[:80]!r}") from None

    return WrapValidator(explain)


Reason = Annotated[str, Field(max_length=1000), AfterValidator(_encodable)]
HoldName = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"),
    _else_say("up to 63 letters, digits, dots, dashes and underscores, with a letter or digit first"),
]
AnyHoldName = Annotated[
    str,
    Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,62}|(manual|maintenance|test|untested)@[\w.@+-]+)$", max_length=300),
    _else_say("the name of a hold, such as manual, manual@bob or rma"),
]
Label = Annotated[
    str,
    Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,26}[a-z0-9])?$"),
    _else_say("up to 28 lower-case letters, digits and dashes, with no dash at either end"),
]
"""Two of them and a number make a host name."""
Count = Annotated[int, Field(strict=True, ge=0, le=100_000)]
Lifetime = Annotated[Duration, Field(gt=0, le=366 * 86400)]
Flag = Annotated[bool, Field(exclude_if=operator.not_)]
"""Left out unless it is set, so that adding one changes the fingerprint of no stored idempotency key."""
_UNLESS_NONE = Field(exclude_if=lambda given: given is None)  # for the same reason
Time = Annotated[str | None, _UNLESS_NONE, Field(examples=["2027-01-05T06:00:00Z", "sat 06:00 Europe/Berlin", "2h"])]


class Order(Section):
    reason: Reason = ""


class Change(Order):
    """An order that begins an operation."""

    dry_run: bool = False
    if_digest: Annotated[str, Field(max_length=64)] | None = None
    """A dry run's `digest`. The order is refused if it would now do something else."""


class NodeOrder(Change):
    """Unless the path names the node, a node must match all of these that are given."""

    nodes: list[str] | None = None
    pool: str | None = None
    rack: Annotated[str | None, _UNLESS_NONE] = None
    """Or an NVLink domain."""
    selector: SelectorText | None = None


class Cordon(NodeOrder):
    hold: HoldName = MANUAL_HOLD
    expires_in: Lifetime | None = None


class Uncordon(NodeOrder):
    hold: AnyHoldName = MANUAL_HOLD
    """Left out, it is the caller's own default hold. Given, it is that hold, whoever placed it."""
    external: bool = False
    skip_validation: Flag = False
    """Release it even if the node's GPUs have changed under the hold."""

    @property
    def names_hold(self) -> bool:
        return "hold" in self.model_fields_set


class DrainOptions(Section):
    force: bool = False
    """Evict pods that nothing will recreate."""
    delete_emptydir_data: bool = False
    """Evict pods that keep data in an `emptyDir`. By default automation does, since most training pods have one, and a
    person's command does not."""
    grace_period: Annotated[Duration, Field(ge=1, le=366 * 86400)] | None = None
    """Replaces each pod's own grace period. It is never zero, which would be a forced deletion."""
    pod_selector: SelectorText | None = None
    """Evict and wait for only the pods with these labels. Repairs, rolls and removals ignore it, as a pod that it
    spared would die with the node."""
    wait_for_jobs: bool = False
    """Let the pods of Kubernetes Jobs finish. By default planned work does, and automation evicts them."""
    requeue: bool = False
    """Requeue the Slurm jobs that can be requeued, and do not wait for them to finish."""
    deadline: Lifetime | None = None
    """The drain fails if the node is not empty after this long. The node stays cordoned."""


class EvictionFlags(Section):
    """What planned work may do that it otherwise does not."""

    force: Flag = False
    """Evict pods that nothing will recreate."""
    delete_emptydir_data: Flag = False
    evict_jobs: Flag = False
    """Evict the pods of Kubernetes Jobs, which are otherwise left to finish."""
    requeue: Flag = False
    """Requeue the Slurm jobs that can be."""


class Removal(Change, EvictionFlags):
    """An order that may drain and destroy machines."""


class Drain(Cordon, DrainOptions):
    at: Time = None
    """Have the nodes empty by then, and leave them in service for as long as that allows."""
    until: Time = None
    """Release the hold then."""
    lead: Annotated[Lifetime | None, _UNLESS_NONE] = None
    """Cordon this long before `at`. By default, as late as will do."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.at is None and (self.until, self.lead) != (None, None):
            raise ValueError("until and lead need at")
        if self.at is not None and self.expires_in is not None:
            raise ValueError("with at, give until in place of expires_in")
        return self


class Adopt(NodeOrder):
    hold: HoldName = MANUAL_HOLD


class Rung(StrEnum):
    """A step of a repair. The last two are the provider's, and the rest are actions of the agent."""

    RESTART_KUBELET = "restart-kubelet"
    RESTART_RUNTIME = "restart-runtime"
    RESTART_SLURMD = "restart-slurmd"
    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"
    POWER_CYCLE = "power-cycle"
    REPLACE = "replace"


class Repair(NodeOrder, EvictionFlags):
    rung: Rung | None = None
    """Begin with this one, whatever the checks say."""


Expectation = Literal["gpu.driver", "gpu.vbios", "gpu.count", "agent.version", "boot"]
_Word = Annotated[str, Field(pattern=r"^[\w.+-]{1,64}$"), _else_say("one word of up to 64 letters, digits and . _ + -")]
_Nodes = Annotated[int, Field(strict=True, ge=1, le=100_000)]
_Percentage = Annotated[str, Field(pattern=r"^(100|[1-9][0-9]?)%$")]


class Roll(NodeOrder):
    action: _Word | None = None
    """One of the agents' `[actions]`."""
    command: _Word | None = None
    """Or a name for a command that the caller runs, such as a hash of it. The same name resumes the roll."""
    max_unavailable: Annotated[_Nodes | _Percentage, _else_say('a number of nodes, or a percentage such as "10%"')] = 1
    canary: Count = 0
    max_failures: Count = 0
    expect: dict[Expectation, _Word] = {}
    deadline: Lifetime = 3600.0
    """For the work on one node, and again for its return."""
    settle: Annotated[Duration, Field(le=86400)] = 300.0
    """How long a check may go on failing after the work."""
    force: bool = False
    requeue: bool = False
    wait_for_jobs: bool = False
    ignore_windows: bool = False
    restart: bool = False
    """Also take the nodes that an unfinished roll of the same work has done."""
    delete_emptydir_data: Flag = False
    evict_jobs: Flag = False
    skip_validation: Flag = False
    """Return each node without the tests that it must pass after a roll."""
    skip_if_met: Flag = False
    """Pass over the nodes that already meet `expect`, and count them as done."""
    at: Time = None
    """Begin then."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.action is None) == (self.command is None):
            raise ValueError("give either an action or a command")
        if self.expect.get("boot", "new") != "new":
            raise ValueError("expect.boot: must be new")
        if self.skip_if_met and not self.expect.keys() - {"boot"}:
            raise ValueError("skip_if_met: needs an expectation other than boot")
        if self.wait_for_jobs and self.evict_jobs:
            raise ValueError("give either wait_for_jobs or evict_jobs")
        return self

    @property
    def work(self) -> str:
        """The same for two rolls that leave a node in the same state."""
        return hashlib.sha256(repr((self.action, self.command, sorted(self.expect.items()))).encode()).hexdigest()[:16]


class RunTest(NodeOrder, EvictionFlags):
    test: TestName
    """One of the agents' `[tests]`."""
    job: Flag = False
    """Make one run on all the nodes, as a job of the scheduler."""


class UnmuteCheck(Order):
    """With none of `nodes`, `pool`, `rack` and `code`, every mute of the check is lifted."""

    nodes: Annotated[list[str], Field(min_length=1)] | None = None
    pool: str | None = None
    rack: str | None = None
    """It stands for the nodes that it has now."""
    code: Annotated[int, Field(strict=True, ge=0, lt=2**32)] | None = None
    """The code of a finding, such as an Xid's number."""


class MuteCheck(UnmuteCheck):
    """It covers what matches all of `nodes`, `pool`, `rack` and `code` that are given."""

    duration: Lifetime
    fatal: bool = False
    """Cover fatal findings too."""


class SetMode(Order):
    mode: Mode | Literal["config"]


class PoolSpec(Section):
    name: Label
    instance_type: Annotated[
        str,
        Field(pattern=r"^\w[\w.:/+-]{0,127}$"),
        _else_say("one word of up to 128 letters, digits and . _ : / + -, with a letter or digit first"),
    ]
    count: Count
    control_plane: bool = False
    """Its machines are made first, and destroyed last."""
    min_count: Count = 0
    max_count: Count | None = None
    schedulers: tuple[Literal["kubernetes", "slurm"], ...] | None = None
    """Those that its nodes must join. By default all of the cluster's, or none for a control plane."""

    def outside_limits(self, count: int) -> str | None:
        if count < self.min_count:
            return f"a count of {count} is below the min_count of pool {self.name}, {self.min_count}"
        if self.max_count is not None and count > self.max_count:
            return f"a count of {count} is above the max_count of pool {self.name}, {self.max_count}"
        return None


class WantedPool(PoolSpec):
    """A stored pool can be outside its limits, after a failure. One that is asked for cannot."""

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if problem := self.outside_limits(self.count):
            raise ValueError(problem)
        return self

    def spec(self) -> PoolSpec:
        return PoolSpec(**self.model_dump(include=set(PoolSpec.model_fields)))


class ClusterDocument(Section):
    """It can name a provider, but never a command or a path: those are only in the controller's config."""

    name: Label
    provider: Annotated[str, Field(min_length=1, max_length=253)]
    pools: Annotated[tuple[WantedPool, ...], Field(min_length=1, max_length=200)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        name, uses = Counter(pool.name for pool in self.pools).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"pools: two are named {name}")
        return self


class Apply(Removal):
    document: ClusterDocument
    allow_deletion: bool = False
    """Delete the pools that the document no longer has."""


class AddPool(Change, WantedPool):
    pass


class Scale(Removal):
    count: Count


class DeleteCluster(Change):
    destroy_workloads: bool = False
