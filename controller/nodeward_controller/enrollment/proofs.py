"""Asking a cluster's schedulers which node a request comes from. Any controller can, whether it leads or not."""

import asyncio
import contextlib
import ipaddress
import math
from collections.abc import AsyncIterator
from http import HTTPStatus

from nodeward_controller.model.errors import Explained
from nodeward_controller.model.reasons import Code
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.slurm.client import SlurmClient
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.factory import connect
from nodeward_controller.schedulers.slurm.reader import translated
from nodeward_controller.turns import in_turns

Schedulers = tuple[KubernetesConfig | None, SlurmConfig | None]

AUDIENCE = "nodeward"

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_POD = "authentication.kubernetes.io/pod-"
_SLURM_KEEPS_FOR = 5.0  # so that a fleet that boots at once costs slurmctld few reads


class Unproven(Explained):
    """The token is not one that counts, so its bearer is told nothing more."""


class Denied(Explained):
    """The token counts, but not for this node."""


class Denial(Code):
    TOKEN_UNKNOWN = (
        "the token is neither a join token, nor a service-account token of the cluster {cluster} "
        f"with the audience {AUDIENCE}"
    )
    OTHER_ACCOUNT = "the token is that of {user}, and enroll.service_account is {account}"
    NO_POD = "the token is not bound to a pod that exists"
    OTHER_NODE = "the token's pod runs on {actual}, and not on {node}"
    NOT_LISTED = "no scheduler of {cluster} has an address for {node}; `node` must be its scheduler's name for it"
    OTHER_ADDRESS = "the request comes from {address}, which is not an address that a scheduler has for {node}"
    REVOKED = "{node} is revoked; see `nodeward {command}`"


class Proofs:
    def __init__(self, cluster: str, api: Api | None, slurm: SlurmClient | None, names: dict[str, str]) -> None:
        self._cluster = cluster
        self._api = api
        self._slurm = slurm
        self._names = names
        self._slurm_hosts: dict[str, str] = {}
        self._slurm_read_at = -math.inf
        self._reading_slurm = asyncio.Lock()

    async def check_pod(self, token: str, account: str, node: str) -> None:
        """Raises unless the token is bound to a pod of the account that runs on the node."""
        unknown = Unproven(Denial.TOKEN_UNKNOWN(cluster=self._cluster))
        if not self._api:
            raise unknown
        review = await self._api.post(_REVIEWS, {"spec": {"token": token, "audiences": [AUDIENCE]}})
        status = review.get("status") or {}
        # An authenticator that knows nothing of audiences would accept a token that is meant for Kubernetes.
        if status.get("authenticated") is not True or AUDIENCE not in (status.get("audiences") or ()):
            raise unknown
        user, (namespace, name) = status["user"], account.split("/")
        if user.get("username") != f"system:serviceaccount:{namespace}:{name}":
            raise Denied(Denial.OTHER_ACCOUNT(user=user.get("username"), account=account))
        pod_name, uid = ((user.get("extra") or {}).get(_POD + key, [""])[0] for key in ("name", "uid"))
        # The token names its node only from Kubernetes 1.30 on. A list needs no further right, as a get would.
        pods = await self._api.get(
            f"/api/v1/namespaces/{namespace}/pods", {"fieldSelector": f"metadata.name={pod_name}"}
        )
        pod = next((each for each in pods.get("items") or () if each["metadata"]["uid"] == uid), None)
        if not pod:
            raise Denied(Denial.NO_POD())
        if (actual := pod["spec"].get("nodeName")) != node:
            raise Denied(Denial.OTHER_NODE(actual=actual or "no node", node=node))

    async def check_address(self, address: str, node: str) -> None:
        """Raises unless a scheduler has the address for the node."""
        known = await self._in_kubernetes(node)
        if not _is_among(address, known):
            known += await self._in_slurm(node)
        if not known:
            raise Denied(Denial.NOT_LISTED(cluster=self._cluster, node=node))
        if not _is_among(address, known):
            raise Denied(Denial.OTHER_ADDRESS(address=address, node=node))

    async def _in_kubernetes(self, node: str) -> list[str]:
        try:
            found = await self._api.get(f"/api/v1/nodes/{node}") if self._api else {}
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return []
        addresses = (found.get("status") or {}).get("addresses") or ()
        return [each["address"] for each in addresses if each["type"] in ("InternalIP", "ExternalIP")]

    async def _in_slurm(self, node: str) -> list[str]:
        loop = asyncio.get_running_loop()
        async with self._reading_slurm:
            if self._slurm and loop.time() - self._slurm_read_at > _SLURM_KEEPS_FOR:
                with translated():
                    listed = await self._slurm.nodes()
                self._slurm_hosts = {
                    self._names.get(each.name, each.name): each.address or each.name async for each in in_turns(listed)
                }
                self._slurm_read_at = loop.time()
        if not (host := self._slurm_hosts.get(node)):
            return []
        try:
            return [str(each[4][0]) for each in await loop.getaddrinfo(host, None)]
        except (OSError, UnicodeError) as error:
            raise SchedulerError(f"cannot resolve {host}, which is Slurm's NodeAddr for {node}: {error}") from None


@contextlib.asynccontextmanager
async def open_proofs(
    cluster: str, kubernetes: KubernetesConfig | None, slurm: SlurmConfig | None
) -> AsyncIterator[Proofs]:
    """With connections of its own, so that no number of enrolments holds up a cordon."""
    async with contextlib.AsyncExitStack() as stack:
        if api := Api(kubernetes) if kubernetes else None:
            stack.push_async_callback(api.close)
        # Where slurmd is a pod, Slurm's address is that of the pod, in which users run jobs.
        if client := connect(slurm) if slurm and not slurm.pods else None:
            stack.push_async_callback(client.close)
        yield Proofs(cluster, api, client, slurm.names if slurm else {})


def _is_among(address: str, known: list[str]) -> bool:
    def parse(text: str) -> object:
        with contextlib.suppress(ValueError):
            parsed = ipaddress.ip_address(text.partition("%")[0])
            return getattr(parsed, "ipv4_mapped", None) or parsed
        return text

    return parse(address) in map(parse, known)
