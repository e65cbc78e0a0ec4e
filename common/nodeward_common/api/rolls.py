"""How a client that runs a roll's command and the controller talk. The command itself stays with the client."""

from typing import Annotated, Literal

from pydantic import Field

from nodeward_common.api.resources import Operation
from nodeward_common.config import Section
from nodeward_common.protocol.health import Record
from nodeward_common.protocol.messages import Id


class WorkDone(Section):
    id: Id
    failure: Annotated[str, Field(min_length=1, max_length=1000)] | None = None


class Attend(Section):
    client: Id
    """New at every start of the client. One client at a time has the roll."""
    state: Literal["ready", "finishing", "gone"] = "ready"
    """Only a client that is `ready` gets new work. `gone` frees the roll for another."""
    done: Annotated[list[WorkDone], Field(max_length=1000)] = []


class Work(Record):
    id: str
    node: str


class Attendance(Record):
    operation: Operation
    yours: bool
    """False while another client has the roll."""
    due: list[Work]
    """Each is listed until it is reported as done, and must be started only once."""
