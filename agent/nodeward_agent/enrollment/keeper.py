"""Keeping a certificate in the state folder: enrolling at first, at half its life, and if the broker rejects it."""

import asyncio
import contextlib
import itertools
import logging
import math
import random
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from nodeward_agent.enrollment.config import EnrollConfig
from nodeward_agent.state import StateDir
from nodeward_common.config import Section
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.mqtt.link_advice import blames_our_certificate
from nodeward_common.pki.validity import Validity
from nodeward_common.protocol import topics
from nodeward_common.runtime.backoff import Backoff
from nodeward_common.runtime.processes import Slot, StillRunning
from nodeward_common.runtime.threads import in_thread
from nodeward_common.text import describe, one_line

log = logging.getLogger(__name__)

CREDENTIALS, CA = "node.pem", "ca.crt"

_REQUEST = [sys.executable, "-P", "-m", "nodeward_agent.enrollment.request"]
_TIMEOUT = 60.0
_LOOK_EVERY = 5.0
_LONGEST_PAUSE = 20.0
_UNHURRIED_PAUSE = 600.0
_REJECTED_AGAIN_AFTER = 600.0  # if a new certificate is rejected too, the fault is likely the broker's


class Job(Section):
    url: str
    ca_file: Path | None
    token_file: Path
    cluster: str
    node: str
    folders: list[Path]
    """The first that takes writes gets the files."""


class _Held(NamedTuple):
    folder: Path
    validity: Validity


class Keeper:
    def __init__(self, config: EnrollConfig, broker: BrokerConfig, cluster: str, node: str, state: StateDir) -> None:
        self.problem: str | None = None
        """Why the last attempt failed, if it did."""
        self._broker = broker
        self._name = topics.of_node(cluster, node)
        self._folders = [state.folder / "enrollment", state.fallback / "enrollment"]
        self._jobs = itertools.cycle(
            Job(**dict(config) | {"url": url}, cluster=cluster, node=node, folders=self._folders) for url in config.url
        )
        self._slot = Slot()
        self._held: _Held | None = None
        self._renew_after = random.uniform(0.5, 0.6)  # of its life, so that a fleet does not renew in step

    async def credentials(self) -> BrokerConfig:
        """The broker's table with a certificate, as soon as there is one."""
        self._held, backoff = await in_thread(self._find), Backoff(first=1.0, longest=_LONGEST_PAUSE)
        while not (self._held and self._held.validity.expires_at > datetime.now(UTC)):
            if not await self._enroll():
                await asyncio.sleep(backoff.next_delay())
        folder = self._held.folder
        files = {"cert_file": folder / CREDENTIALS, "ca_file": self._broker.ca_file or folder / CA}
        return self._broker.model_copy(update=files)

    async def renew(self, link_problem: Callable[[], str | None]) -> None:
        """Returns only if the files have moved. The link reads them at each connect, so it need not be told."""
        assert self._held
        clock, folder = asyncio.get_running_loop().time, self._held.folder
        backoff, renewed_at = Backoff(first=1.0, longest=_LONGEST_PAUSE), -math.inf
        while self._held.folder == folder:
            validity = self._held.validity
            lifetime = validity.lifetime.total_seconds()
            await asyncio.sleep(min(_LOOK_EVERY, max(0.5, lifetime / 20)))
            age, problem = clock() - renewed_at, link_problem()
            # By a clock that is far ahead, even a new certificate is due.
            is_due = (
                datetime.now(UTC) > validity.issued_at + validity.lifetime * self._renew_after and age > lifetime / 10
            )
            is_rejected = problem and blames_our_certificate(problem) and age > _REJECTED_AGAIN_AFTER
            if not (is_due or is_rejected):
                continue
            if await self._enroll():
                renewed_at = clock()
                backoff.reset()
            else:  # there is no hurry while the old one works
                await asyncio.sleep(
                    backoff.next_delay() if problem else min(lifetime / 20, _UNHURRIED_PAUSE) * random.random()
                )

    async def _enroll(self) -> bool:
        job = next(self._jobs)
        try:
            done = await self._slot.run(_REQUEST, timeout=_TIMEOUT, stdin=job.model_dump_json().encode())
            problem = (done.stderr.strip() or f"it exited with {done.code}") if done.code else None
        except (OSError, StillRunning) as error:
            problem = describe(error)
        if not problem:
            held = await in_thread(self._find)
            if held and held.validity.expires_at > datetime.now(UTC):
                self._held, self.problem = held, None
                log.info(
                    "enrolled at %s, with a certificate until %s", job.url, f"{held.validity.expires_at:%F %R} UTC"
                )
                return True
            problem = "the certificate that it gave is not ours, or has expired by our clock"
        if (problem := one_line(problem, 500)) != self.problem:
            log.warning("cannot enrol at %s: %s; retrying", job.url, problem)
        self.problem = problem
        return False

    def _find(self) -> _Held | None:
        """The newest that is for this node and cluster, and whole. A machine's image may have brought another's."""
        found = []
        for folder in self._folders:
            with contextlib.suppress(OSError):
                files = {"cert_file": folder / CREDENTIALS, "ca_file": folder / CA}
                self._broker.model_copy(update=files).tls_context()
                if (validity := Validity.of_file(folder / CREDENTIALS)).common_name == self._name:
                    found.append(_Held(folder, validity))
        return max(found, key=lambda each: each.validity.issued_at, default=None)
