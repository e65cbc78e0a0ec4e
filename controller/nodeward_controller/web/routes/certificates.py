"""The routes by which nodes enrol, and by which people see and revoke their certificates."""

from aiohttp import web

from nodeward_common.api.certificates import Certificate, Enroll, Enrolled, Reinstate, Revocation, Revoke
from nodeward_common.api.resources import Page
from nodeward_common.config import ConfigError
from nodeward_controller.model.errors import NotFound
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.database import StoreError
from nodeward_controller.web.auth import Role
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routing import Call, Routes

routes = Routes()

ENROLL_PATH = "/api/v1/enroll"


@routes.post("/enroll", role=Role.NONE)
async def enroll(call: Call[Enroll]) -> Enrolled:
    """Sign a certificate for one node. The bearer token is its pod's service-account token, or a join token."""
    if not (enroller := call.backend.enroller):
        raise NotFound("nodes cannot enrol, as the controller's config has no [enroll] table")
    token = call.headers["Authorization"].partition(" ")[2].strip()
    try:
        return await enroller.enroll(call.input, token, call.address)
    except (ConfigError, SchedulerError, StoreError) as error:  # whose words are not for a stranger
        part = "its CA or join token" if isinstance(error, ConfigError) else "the scheduler or the database"
        raise web.HTTPServiceUnavailable(text=f"the controller cannot use {part}; run `nodeward doctor`") from None


@routes.get("/clusters/{cluster}/certificates", scope=Scope.CLUSTER)
async def list_certificates(call: Call[Paging]) -> Page[Certificate]:
    """List the certificates that nodes got by enrolling and that have not expired, newest first."""
    backend, cluster, paging = call.backend, call.manager.cluster.name, call.input
    rows = await backend.store.certificates(cluster, backend.clock.wall(), before=paging.before, limit=paging.limit + 1)
    return paging.by_number(rows, lambda _, each: backend.revocations.marked(cluster, each))


@routes.get("/clusters/{cluster}/revocations", scope=Scope.CLUSTER)
async def list_revocations(call: Call[Paging]) -> Page[Revocation]:
    """List the nodes that are revoked."""
    revoked = await call.backend.revocations.of_cluster(call.manager.cluster.name)
    return await call.input.by_name(revoked, lambda each: each)


@routes.post("/clusters/{cluster}/certificates/revoke", role=Role.ADMIN, scope=Scope.CLUSTER)
async def revoke_nodes(call: Call[Revoke]) -> Page[Revocation]:
    """Drop these nodes' messages from now on, and refuse to enrol them."""
    return Page(items=await call.backend.revocations.revoke(call.manager.cluster, call.input, call.actor))


@routes.post("/clusters/{cluster}/certificates/reinstate", role=Role.ADMIN, scope=Scope.CLUSTER)
async def reinstate_nodes(call: Call[Reinstate]) -> Page[Revocation]:
    """Let revoked nodes report and enrol again."""
    return Page(items=await call.backend.revocations.reinstate(call.manager.cluster, call.input, call.actor))
