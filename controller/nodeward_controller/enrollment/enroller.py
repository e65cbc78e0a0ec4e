"""From a token and a signing request to a node's certificate."""

import asyncio
import contextlib
import hmac
import logging
from collections.abc import Awaitable, Callable

from nodeward_common.api.certificates import Certificate, Enroll, Enrolled, Proof
from nodeward_common.pki.authority import PEM, PublicKey
from nodeward_controller.clock import Clock
from nodeward_controller.enrollment.proofs import Denial, Denied, Proofs, Schedulers, Unproven, open_proofs
from nodeward_controller.enrollment.revocations import Revocations
from nodeward_controller.enrollment.signer import Signer, requested_key
from nodeward_controller.model.errors import TooOften
from nodeward_controller.model.server.allowances import Allowances
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.store import Store

log = logging.getLogger(__name__)

_AT_ONCE = 16
_FAILURES_A_MINUTE = 30
_CERTIFICATES_AN_HOUR = 20


class Enroller:
    def __init__(
        self,
        signer: Signer,
        schedulers_of: Callable[[str], Awaitable[Schedulers | None]],
        revocations: Revocations,
        store: Store,
        clock: Clock,
    ) -> None:
        """`schedulers_of` gives None for a cluster that does not exist."""
        self.signer = signer
        self.signed = 0
        self.refused = 0
        self._schedulers_of = schedulers_of
        self._revocations = revocations
        self._store = store
        self._clock = clock
        self._proofs: dict[tuple[str, str], Proofs] = {}
        self._connections = contextlib.AsyncExitStack()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._failures = Allowances(_FAILURES_A_MINUTE, refill_in=60)
        self._certificates = Allowances(_CERTIFICATES_AN_HOUR, refill_in=3600)

    async def close(self) -> None:
        await self._connections.aclose()

    async def enroll(self, order: Enroll, token: str, address: str) -> Enrolled:
        async with self._turns:  # first, so that a burst cannot pass the limit before its failures are counted
            if wait := self._failures.wait(address, self._clock.now()):
                raise TooOften(f"too many enrolments from {address} have failed", wait)
            try:
                key = requested_key(order.csr)
                proof = await self._prove(order, token, address)
                await self._check_standing(order)
            except Exception as error:
                self._failures.spend(address, self._clock.now())
                self.refused += 1
                log.warning("refused to enrol %s of %s, from %s: %s", order.node, order.cluster, address, error)
                raise
        return await self._sign(order, key, proof, address)

    async def _prove(self, order: Enroll, token: str, address: str) -> Proof:
        join_tokens = await asyncio.to_thread(self.signer.join_tokens)
        if any(hmac.compare_digest(each.encode(), token.encode(errors="replace")) for each in join_tokens):
            await (await self._proofs_of(order.cluster)).check_address(address, order.node)
            return "join-token"
        if token.count(".") != 2:  # no JWT, but perhaps an old join token or a person's, which Kubernetes must not see
            raise Unproven(Denial.TOKEN_UNKNOWN(cluster=order.cluster))
        await (await self._proofs_of(order.cluster)).check_pod(token, self.signer.config.service_account, order.node)
        return "service-account"

    async def _proofs_of(self, cluster: str) -> Proofs:
        if not (schedulers := await self._schedulers_of(cluster)):
            return Proofs(cluster, None, None, {})
        if (key := (cluster, repr(schedulers))) not in self._proofs:  # a cluster's config may change
            self._proofs[key] = await self._connections.enter_async_context(open_proofs(cluster, *schedulers))
        return self._proofs[key]

    async def _check_standing(self, order: Enroll) -> None:
        await self._revocations.load()  # another controller may just have changed them
        if self._revocations.is_revoked((order.cluster, order.node)):
            raise Denied(Denial.REVOKED(node=order.node, command="certificate list --revoked"))
        if await asyncio.to_thread(self.signer.has_revoked, order.cluster, order.node):
            raise Denied(Denial.REVOKED(node=order.node, command="pki list"))
        if not self._certificates.spend(node := (order.cluster, order.node), now := self._clock.now()):
            raise TooOften(f"{order.node} has had too many certificates", self._certificates.wait(node, now))

    async def _sign(self, order: Enroll, key: PublicKey, proof: Proof, address: str) -> Enrolled:
        signed, ca = await asyncio.to_thread(self.signer.sign, order.cluster, order.node, key)
        record = Certificate(
            node=order.node,
            serial=f"{signed.serial_number:x}",
            proof=proof,
            address=address,
            issued_at=self._clock.wall(),
            expires_at=signed.not_valid_after_utc,
        )
        # First, so that no certificate exists that we could not revoke.
        await self._store.commit(Changes(certificates=[(order.cluster, record)]))
        self.signed += 1
        log.info("enrolled %s of %s, from %s, by %s", order.node, order.cluster, address, proof)
        certificate, authority = (each.public_bytes(PEM).decode() for each in (signed, ca))
        return Enrolled(certificate=certificate, ca=authority, expires_at=record.expires_at)
