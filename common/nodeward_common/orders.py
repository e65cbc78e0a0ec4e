"""What the HTTP API accepts. Unknown fields are errors here: a misspelt option must not be a silent default."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nodeward_common.config import Duration, Section
from nodeward_common.resources import Mode
from nodeward_common.selectors import SelectorText

MANUAL_HOLD = "manual"


def _encodable(text: str) -> str:
    text.encode()  # a lone surrogate passes JSON, and nothing after it
    return text


Reason = Annotated[str, Field(max_length=1000), AfterValidator(_encodable)]
HoldName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
Lifetime = Annotated[Duration, Field(gt=0, le=366 * 86400)]


class Order(Section):
    reason: Reason = ""


class NodeOrder(Order):
    """Unless the path names the node, `nodes`, `pool` and `selector` choose, and all that are given must match."""

    nodes: list[str] | None = None
    pool: str | None = None
    selector: SelectorText | None = None
    dry_run: bool = False


class Cordon(NodeOrder):
    hold: HoldName = MANUAL_HOLD
    expires_in: Lifetime | None = None


class Uncordon(NodeOrder):
    hold: HoldName = MANUAL_HOLD
    external: bool = False


class DrainOptions(Section):
    force: bool = False
    """Evict pods that nothing will recreate."""
    delete_emptydir_data: bool = False
    grace_period: Annotated[Duration, Field(ge=1, le=366 * 86400)] | None = None
    """In place of each pod's own. Never zero, which would be a forced deletion."""
    pod_selector: SelectorText | None = None
    wait_for_jobs: bool = False
    """Let the pods of Kubernetes Jobs finish."""
    requeue: bool = False
    """Requeue the Slurm jobs that can be."""
    deadline: Lifetime | None = None
    """Fail if the node is not empty by then. The hold stays."""


class Drain(Cordon, DrainOptions):
    pass


class Adopt(NodeOrder):
    hold: HoldName = MANUAL_HOLD


class MuteCheck(Order):
    duration: Lifetime


class SetMode(Order):
    mode: Mode | Literal["config"]
