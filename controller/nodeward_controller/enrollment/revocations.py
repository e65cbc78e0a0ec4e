"""The nodes that are shut out. They are in the database, so every controller knows them."""

import asyncio
import math
from collections.abc import Iterable, Sequence

from nodeward_common import hostlist
from nodeward_common.api.certificates import Certificate, Reinstate, Revocation, Revoke
from nodeward_controller.bulk import kept
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns


class Reinstating(Code):
    CERTIFICATE_STILL_VALID = (
        "the old certificate of {nodes} would work again; put it on the broker's revocation list, "
        "with `nodeward pki sync` or `nodeward pki revoke`, and then use --force"
    )


class Revocations:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._latest: dict[tuple[str, str], Revocation] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        async with self._changing:
            self._latest = dict(await self._store.revocations())

    def is_revoked(self, address: tuple[str, str]) -> bool:
        return address in self._latest and not self._latest[address].reinstated_at

    async def of_cluster(self, cluster: str) -> dict[str, Revocation]:
        revoked = await kept(self._latest, lambda key: key[0] == cluster and self.is_revoked(key))
        return {key[1]: self._latest[key] async for key in in_turns(revoked)}

    def _standing(self, cluster: str, names: Iterable[str]) -> dict[str, Revocation]:
        return {name: self._latest[cluster, name] for name in names if self.is_revoked((cluster, name))}

    def marked(self, cluster: str, certificate: Certificate) -> Certificate:
        """A revocation reaches all that were signed before the node was reinstated, so none slips past in a race."""
        revocation = self._latest.get((cluster, certificate.node))
        if not revocation or (revocation.reinstated_at and revocation.reinstated_at < certificate.issued_at):
            return certificate
        return certificate.model_copy(update={"revoked_at": revocation.revoked_at})

    async def revoke(self, cluster: Cluster, order: Revoke, actor: str) -> list[Revocation]:
        """A node's name may be its scheduler's while its agent reports under another. Both are shut out."""
        now = self._clock.wall()
        enrolled = await self._store.last_expiries(cluster.name, order.nodes)
        names = set(order.nodes)
        for name in order.nodes:
            if name not in enrolled and not self.is_revoked((cluster.name, name)):
                cluster.node(name, retired_too=True)  # or a slip of the finger would pass for done
            if node := cluster.find(name):
                names |= {node.name, node.agent_name or node.name}
        standing = self._standing(cluster.name, names)
        new = [
            Revocation(node=name, actor=actor, reason=order.reason, revoked_at=now)
            for name in sorted(names - standing.keys())
        ]
        await self._save(
            cluster, new, [EventKind.NODE_REVOKED(node=each.node, reason=order.reason) for each in new], actor
        )
        return [self._latest[cluster.name, name] for name in sorted(names)]

    async def reinstate(self, cluster: Cluster, order: Reinstate, actor: str) -> list[Revocation]:
        now, standing = self._clock.wall(), self._standing(cluster.name, order.nodes)
        if others := set(order.nodes) - standing.keys():
            raise NotFound(f"not revoked: {hostlist.compress(others)}; see `nodeward certificate list --revoked`")
        expiries = await self._store.last_expiries(cluster.name, order.nodes)
        # Of a certificate that was made by hand we know nothing.
        doubtful = {name for name in order.nodes if expiries.get(name, math.inf) > now.timestamp()}
        if doubtful and not order.force:
            raise Refused(Reinstating.CERTIFICATE_STILL_VALID(nodes=hostlist.compress(doubtful)))
        lifted = [standing[name].model_copy(update={"reinstated_at": now}) for name in sorted(set(order.nodes))]
        events = [EventKind.NODE_REINSTATED(node=each.node, reason=order.reason) for each in lifted]
        await self._save(cluster, lifted, events, actor)
        return lifted

    async def _save(
        self, cluster: Cluster, changed: Sequence[Revocation], events: Sequence[Reason], actor: str
    ) -> None:
        rows = {(cluster.name, each.node): each for each in changed}
        async with self._changing:
            await self._store.commit(Changes(revocations=rows, events=[cluster.event(each, actor) for each in events]))
            self._latest |= rows
