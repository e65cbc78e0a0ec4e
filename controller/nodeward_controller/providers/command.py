"""The `exec` provider: a site's program, called as `COMMAND VERB` with JSON on standard input and output."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, PlainValidator, ValidationError

from nodeward_common.config import Section, explain_invalid
from nodeward_common.masking import mask
from nodeward_common.text import one_line, some
from nodeward_controller.bulk import free, parse_json
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers import programs
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.turns import in_turns

_BOM = "\N{BYTE ORDER MARK}"
_NUMBER = re.compile(r"-?[0-9]+")


class ExecConfig(Section):
    kind: Literal["exec"]
    """A program of yours makes and destroys the machines."""
    command: programs.Command
    """The program and its arguments. Nodeward adds a verb, such as `create`, after them."""
    timeout: programs.Deadline = 300.0
    """How long each call may take."""
    reboot: bool = False
    """Whether the program knows the verb `reboot`. Nodeward never just tries it, as a script might take it for another
    verb."""


def _id(value: object) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError(f"must be text or a whole number, not {one_line(mask(json.dumps(value)), 80)}")
    return value


class _Created(BaseModel):
    id: Annotated[str | int, PlainValidator(_id)]


class _Listed(_Created):
    node: Annotated[str, Field(min_length=1)]
    pool: str


class _List(BaseModel):
    machines: list[_Listed]


class _UncheckedList(BaseModel):
    machines: list[Any]


_Reply = TypeVar("_Reply", bound=BaseModel)


class ExecProvider:
    def __init__(self, config: ExecConfig) -> None:
        self._config = config
        self._as_given: dict[str, str | int] = {}
        """Whether an id that looks like a number came as one. We keep ids as text, and hand them back as they came."""

    async def create(self, cluster: str, pool: str, node: str, instance_type: str) -> str:
        output = await self._call("create", cluster=cluster, pool=pool, node=node, instance_type=instance_type)
        return self._noted(_parse("create", output, _Created).id)

    async def machines(self, cluster: str) -> list[Machine]:
        machines: dict[str, Machine] = {}
        async for each in _listed_in(await self._call("list", cluster=cluster)):
            if (machine_id := self._noted(each.id)) in machines:
                raise ProviderError(f"the provider's `list` gave several machines the id {one_line(machine_id, 80)}")
            machines[machine_id] = Machine(machine_id, each.node, each.pool)
        return list(machines.values())

    async def destroy(self, cluster: str, machine_id: str) -> None:
        await self._call_on("destroy", cluster, machine_id)

    @property
    def can_reboot(self) -> bool:
        return self._config.reboot

    async def reboot(self, cluster: str, machine_id: str) -> None:
        await self._call_on("reboot", cluster, machine_id)

    async def spare_names(self, instance_type: str) -> list[str] | None:
        return None

    async def _call_on(self, verb: str, cluster: str, machine_id: str) -> None:
        if _NUMBER.fullmatch(machine_id) and machine_id not in self._as_given:  # it came before a restart
            await self.machines(cluster)
        await self._call(verb, cluster=cluster, id=self._as_given.get(machine_id, machine_id))

    async def _call(self, verb: str, **request: str | int) -> str:
        stdin = f"{json.dumps(request)}\n".encode()
        return await programs.run(
            f"the provider's `{verb}`", [*self._config.command, verb], self._config.timeout, stdin
        )

    def _noted(self, given: str | int) -> str:
        if _NUMBER.fullmatch(text := str(given)):
            self._as_given[text] = given
        return text


async def _listed_in(output: str) -> AsyncIterator[_Listed]:
    try:
        listed = await asyncio.to_thread(_unchecked, output)
        async for each in in_turns(listed):
            yield _Listed.model_validate_json(json.dumps(each))  # which refuses half of a surrogate pair
    except (ValueError, RecursionError):
        await asyncio.to_thread(_parse, "list", output, _List)  # which says where in the reply the mistakes are
        raise
    await free(listed)


def _unchecked(output: str) -> list[Any]:
    return _UncheckedList.model_validate(parse_json(output.removeprefix(_BOM))).machines


def _parse(verb: str, output: str, shape: type[_Reply]) -> _Reply:
    try:
        return shape.model_validate_json(output.removeprefix(_BOM))
    except ValidationError as error:
        if error.errors()[0]["loc"]:
            mistakes = one_line(some(explain_invalid(error, shape), 3, "; "))
            raise ProviderError(f"the provider's `{verb}` gave an unusable reply: {mistakes}") from None
        printed = repr(one_line(mask(output.strip()), 200)) if output.strip() else "nothing"
        raise ProviderError(f"the provider's `{verb}` must print one JSON object, and printed {printed}") from None
