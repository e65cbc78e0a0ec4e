"""The doctor's findings about certificates and enrolment."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from nodeward_common import hostlist
from nodeward_common.api.resources import Diagnosis
from nodeward_common.config import ConfigError
from nodeward_common.text import count, one_line
from nodeward_controller.bulk import sorted_list
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.rights import Right, missing_rights
from nodeward_controller.web.routing import Backend

_TO_REVIEW_TOKENS = (Right("create", "tokenreviews", "authentication.k8s.io"),)
_PATIENCE = 10.0
_MOST_NAMED = 2000


async def diagnose(backend: Backend) -> list[Diagnosis]:
    await backend.certificate_watch.look()
    found = [*_own(backend), *await _enrollment(backend)]
    for _, manager in sorted(backend.managers.items()):
        found += await of_cluster(backend, manager)
    return found


async def of_cluster(backend: Backend, manager: ClusterManager) -> list[Diagnosis]:
    return [each async for each in _of_nodes(backend, manager)] + await _token_reviews(backend, manager)


def _own(backend: Backend) -> Iterator[Diagnosis]:
    now, where = backend.clock.wall(), f", as {backend.config.own_url} has it," if backend.relay else ""
    for name, validity in backend.certificate_watch.certificates.items():
        subject, day = f"the certificate of the {name}{where}", f"{validity.expires_at:%Y-%m-%d}"
        if validity.expires_at <= now:
            yield Diagnosis(area="certificates", status="fail", message=f"{subject} expired on {day}; renew it")
        elif name == "api":  # it has its own finding
            continue
        elif validity.is_expiring(now):
            yield Diagnosis(area="certificates", status="warn", message=f"{subject} expires on {day}; renew it")
        else:
            yield Diagnosis(area="certificates", status="ok", message=f"{subject} is valid until {day}")


async def _enrollment(backend: Backend) -> list[Diagnosis]:
    if not (enroller := backend.enroller):
        return []
    try:
        await asyncio.to_thread(enroller.signer.check)
    except ConfigError as error:
        return [Diagnosis(area="certificates", status="fail", message=f"no node can enrol: {error}")]
    where = f" at {backend.config.own_url}" if backend.relay else ""
    message = f"nodes can enrol{where}; since the start, {enroller.signed:,} signed and {enroller.refused:,} refused"
    if enroller.refused:
        message += ", with the causes in the log"
    return [Diagnosis(area="certificates", status="ok", message=message)]


async def _of_nodes(backend: Backend, manager: ClusterManager) -> AsyncIterator[Diagnosis]:
    cluster = manager.cluster.name
    if expiring := manager.metering.problem_index.expiring_certificates:
        first, nodes = min(expiring.values()), await sorted_list(expiring)
        message = (
            f"{count(len(nodes), 'node')} whose certificate expires soon or has, the first on {first:%Y-%m-%d}: "
            f"{named(nodes)}; see in the agent's log why it cannot enrol, or renew by hand: nodeward pki issue --help"
        )
        yield Diagnosis(area="certificates", cluster=cluster, status="warn", message=message, nodes=nodes)
    if revoked := await sorted_list(await backend.revocations.of_cluster(cluster)):
        message = f"{count(len(revoked), 'node')} revoked, and so not heard: {named(revoked)}"
        yield Diagnosis(area="certificates", cluster=cluster, status="ok", message=message, nodes=revoked)


async def _token_reviews(backend: Backend, manager: ClusterManager) -> list[Diagnosis]:
    """With a join token the right may well be unwanted."""
    cluster, enroll = manager.cluster, backend.config.enroll
    config = backend.config.of_cluster(cluster.name, cluster.provider.name if cluster.provider else None).kubernetes
    if not (config and enroll) or enroll.join_token_file:
        return []
    with contextlib.suppress(SchedulerError, TimeoutError):  # that has its own finding
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(_PATIENCE):
            stack.push_async_callback((api := Api(config)).close)
            if await missing_rights(api, _TO_REVIEW_TOKENS):
                message = "no pod can enrol: the controller may not create tokenreviews; apply deploy/rbac-enroll.yaml"
                return [Diagnosis(area="certificates", cluster=cluster.name, status="fail", message=message)]
    return []


def named(nodes: list[str]) -> str:
    """For a finding's sentence. Its `nodes` has them all."""
    rest = f" and {len(nodes) - _MOST_NAMED:,} more" if len(nodes) > _MOST_NAMED else ""
    return one_line(hostlist.compress(nodes[:_MOST_NAMED]), 300) + rest
