"""Slurm through slurmrestd: v0.0.38 reads, and v0.0.39 to v0.0.44 also write."""

import asyncio
import re
import ssl
from collections.abc import Collection, Sequence
from http import HTTPStatus

import aiohttp

from nodeward_common.config import ConfigError, read_secret
from nodeward_common.text import describe, one_line
from nodeward_controller.bulk import sorted_list
from nodeward_controller.model.plans import Reservation
from nodeward_controller.schedulers.slurm import replies
from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.calls import DEADLINE, UpdateGuard, describe_update, failing
from nodeward_controller.schedulers.slurm.client import (
    NodeUpdate,
    PendingJob,
    SlurmError,
    SlurmJob,
    SlurmNode,
    SlurmReservation,
    awaits_deletion,
)

_VERSIONS = tuple(f"v0.0.{number}" for number in range(44, 37, -1))
_READ_ONLY_VERSION = "v0.0.38"
_FIRST_TO_RESERVE = "v0.0.43"
_CALLS_AT_ONCE = 8
_REFUSED = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED}
_CANNOT_NOTIFY = "slurmrestd has no call that writes to a job's output; set conf in place of rest_url"


class _NotServed(SlurmError):
    """slurmrestd has no such path."""


class RestClient:
    def __init__(self, access: SlurmAccess) -> None:
        self._access = access
        self._versions = (access.rest_version,) if access.rest_version else _VERSIONS
        self._version = self._versions[0]
        self._session: aiohttp.ClientSession | None = None
        self._guard = UpdateGuard(self._read_nodes)

    @property
    def can_reserve(self) -> bool:
        return self._version >= _FIRST_TO_RESERVE

    async def nodes(self) -> list[SlurmNode]:
        return await self._guard.nodes()

    async def some_nodes(self, names: Collection[str]) -> list[SlurmNode] | None:
        if len(names) > _CALLS_AT_ONCE or self._version == _READ_ONLY_VERSION:
            return None
        with failing("read Slurm's nodes"):
            return [
                node
                for name in names
                for node in replies.parse_nodes(await self._request("GET", self._node_path(name)))
            ]

    async def jobs(self, nodes: Collection[str] = (), *, ended_too: bool = False) -> list[SlurmJob]:
        with failing("read Slurm's jobs"):
            reply = await self._read("jobs")  # it takes no filter
            return await asyncio.to_thread(replies.parse_jobs, reply, ended_too=ended_too)

    async def notify(self, job: int, text: str) -> None:
        raise SlurmError(_CANNOT_NOTIFY)

    async def why_it_cannot_notify(self) -> str | None:
        return _CANNOT_NOTIFY

    async def topology(self) -> dict[str, str]:
        return {}  # it has no call for it

    async def pending_jobs(self) -> list[PendingJob]:
        with failing("read Slurm's jobs"):
            return await asyncio.to_thread(replies.parse_pending_jobs, await self._read("jobs"))

    async def update(self, names: Sequence[str], state: NodeUpdate, reason: str | None = None) -> None:
        await self._guard.check(names, state, reason)  # it has read the nodes at some time, so the version is known
        now = asyncio.get_running_loop().time
        patience = now() + DEADLINE
        waiting = iter(names)
        failures: list[SlurmError] = []

        async def work() -> None:
            # One node's refusal must not hold back the others, yet a dead slurmctld must not cost a timeout for each.
            while not (failures and now() > patience) and (name := next(waiting, None)):
                try:
                    await self._update_one(name, state, reason)
                except SlurmError as failure:
                    failures.append(failure)

        await asyncio.gather(*(work() for _ in range(_CALLS_AT_ONCE)))
        if failures:
            raise failures[0]

    async def delete(self, name: str) -> None:
        nodes = await self._guard.shared_nodes()
        with failing(f"delete {name} from Slurm"):
            if await awaits_deletion(name, nodes):
                replies.check_accepted(await self._request("DELETE", self._node_path(name)))

    async def requeue(self, job: str) -> None:
        raise SlurmError(f"cannot requeue Slurm job {job}: slurmrestd has no call for it; use `scontrol requeue`")

    async def reservations(self) -> list[SlurmReservation]:
        with failing("read Slurm's reservations"):
            return await asyncio.to_thread(replies.parse_reservations, await self._read("reservations"))

    async def reserve(self, name: str, wanted: Reservation) -> None:
        start, end = ({"set": True, "number": int(each.timestamp())} for each in (wanted.start, wanted.end))
        with failing(f"create the reservation {name} in Slurm"):
            await self._post_reservation(
                name, wanted.nodes, start_time=start, end_time=end, users=["root"], flags=["MAINT", "IGNORE_JOBS"]
            )

    async def set_reserved_nodes(self, name: str, nodes: Collection[str]) -> None:
        with failing(f"update the reservation {name} in Slurm"):
            await self._post_reservation(name, nodes)

    async def delete_reservation(self, name: str) -> None:
        with failing(f"delete the reservation {name} from Slurm"):
            replies.check_accepted(await self._request("DELETE", f"{self._version}/reservation/{name}"))

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _read_nodes(self) -> list[SlurmNode]:
        with failing("read Slurm's nodes"):
            return await asyncio.to_thread(replies.parse_nodes, await self._read("nodes"))

    async def _update_one(self, name: str, state: NodeUpdate, reason: str | None) -> None:
        with failing(describe_update([name], state)):
            body = {"state": [state], **({"reason": reason} if reason else {})}
            replies.check_accepted(await self._request("POST", self._node_path(name), body))

    async def _post_reservation(self, name: str, nodes: Collection[str], **terms: object) -> None:
        await self._guard.check_names(nodes)
        body = {"name": name, "node_list": await sorted_list(nodes), **terms}
        replies.check_accepted(await self._request("POST", f"{self._version}/reservation", body))

    def _node_path(self, name: str) -> str:
        if self._version == _READ_ONLY_VERSION:
            raise SlurmError(
                f"slurmrestd's {_READ_ONLY_VERSION} can only read nodes; "
                "set conf in place of rest_url, or use v0.0.39 of Slurm 23.02 or later"
            )
        return f"{self._version}/node/{name}"

    async def _read(self, collection: str) -> str:
        """Ask in the version that last worked, or else in the newest that is served, as after an upgrade."""
        for version in dict.fromkeys((self._version, *self._versions)):
            try:
                text = await self._request("GET", f"{version}/{collection}")
            except _NotServed:
                continue
            self._version = version
            return text
        wanted = self._access.rest_version or f"any version from {_VERSIONS[-1]} to {_VERSIONS[0]}"
        raise SlurmError(f"{self._access.rest_url} does not serve {wanted} of Slurm's API")

    async def _request(self, method: str, path: str, body: object = None) -> str:
        url = self._access.rest_url
        try:
            # A redirect would take the token along.
            async with self._connected().request(
                method, f"{url}/slurm/{path}", json=body, headers=self._credentials(), allow_redirects=False
            ) as reply:
                text = (await reply.read()).decode(errors="replace")
        except TimeoutError:
            raise SlurmError(f"slurmrestd at {url} gave no answer in {DEADLINE:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise SlurmError(f"slurmrestd at {url} cannot be reached: {one_line(describe(error), 300)}") from None
        if reply.status == HTTPStatus.OK:
            return text
        if reply.status in _REFUSED:
            raise SlurmError(f"slurmrestd refused the token in {self._access.token_file} (HTTP {reply.status})")
        if reported := replies.reported_errors(text):
            raise SlurmError(reported)
        failure = _NotServed if reply.status == HTTPStatus.NOT_FOUND else SlurmError
        raise failure(f"slurmrestd at {url} answered HTTP {reply.status}")

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:
            try:
                tls = ssl.create_default_context(cafile=self._access.ca_file) if self._access.ca_file else True
            except OSError:
                raise SlurmError(f"{self._access.ca_file} holds no readable certificate in PEM form") from None
            # Keep-alive must stay on: asked to close, 22.05 writes a stray header after the body.
            connector = aiohttp.TCPConnector(ssl=tls)
            self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=DEADLINE))
        return self._session

    def _credentials(self) -> dict[str, str]:
        """Read anew each time, because tokens expire and something else renews the file."""
        assert self._access.user
        assert self._access.token_file
        try:
            token = read_secret(self._access.token_file).removeprefix("SLURM_JWT=")  # as `scontrol token` prints it
        except ConfigError as error:
            raise SlurmError(str(error)) from None
        if not re.fullmatch(r"[!-~]+", token):
            raise SlurmError(f"{self._access.token_file} must hold one token and nothing else")
        return {"X-SLURM-USER-NAME": self._access.user, "X-SLURM-USER-TOKEN": token}
