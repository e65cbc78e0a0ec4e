"""The SunkCluster resource, from which CoreWeave runs SUNK in Self-Service mode."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from nodeward_common.text import one_line, some
from nodeward_controller.model.clusters.sunk import NodeGroup, SunkCluster
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.reasons import Code
from nodeward_controller.schedulers.base import Outdated, SchedulerError, Write
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json
from nodeward_controller.schedulers.kubernetes.config import SunkConfig
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.retry import keep_trying

_GROUP = "sunk.coreweave.com"
_VERSION = "v1alpha1"
_PLURAL = "sunkclusters"
_LOOK_AGAIN_AFTER = 60.0  # most clusters have no SUNK, and never will
_PATCH_ATTEMPTS = 5
_WORKING = ("InProgress", "Bootstrapping")
_AILING = ("Degraded", "Error")


class SunkWrite(Code):
    SCALING_NOT_ALLOWED = "the SunkCluster's spec.nodes[].count sizes {pool}; edit it, or set sunk.allow_scaling"
    GROUP_SCALED = "set the count of node group {pool} to {count} in SunkCluster {resource}"


class SunkResource:
    def __init__(self, api: Api, config: SunkConfig) -> None:
        self._api = api
        self.config = config
        self._informer = Informer(api, _collection(config.namespace), parse)

    async def observe(self, saw: Callable[[list[SunkCluster]], None], failed: Callable[[str], None]) -> NoReturn:
        """Call `saw` with all the SunkClusters that there are, at first and after each change."""

        def tell(_changed: SunkCluster | None = None) -> None:
            if self._informer.is_whole:
                saw([cluster for _, cluster in sorted(self._informer.items.items())])

        async def watch() -> None:
            while not await self._is_defined():
                saw([])
                await asyncio.sleep(_LOOK_AGAIN_AFTER)
            try:
                await self._informer.keep(tell, tell)
            except ApiError as error:
                if error.code == HTTPStatus.FORBIDDEN:
                    problem = f"SunkClusters cannot be read: {error}; deploy/rbac-sunk.yaml grants the right"
                    raise SchedulerError(problem, retry_after=_LOOK_AGAIN_AFTER) from None
                if error.code != HTTPStatus.NOT_FOUND or await self._is_defined():
                    raise
                saw([])

        await keep_trying(watch, failed)

    def scaling(self, group: str, count: int) -> Write:
        """Raises Refused unless the config opts in, and SchedulerError unless just one SunkCluster has that group."""
        if not self.config.allow_scaling:
            raise Refused(SunkWrite.SCALING_NOT_ALLOWED(pool=group))
        if not self._informer.is_whole:
            raise SchedulerError("the SunkCluster cannot be read just now")
        owners = {key: each for key, each in self._informer.items.items() if group in (g.name for g in each.groups)}
        if not owners:
            raise SchedulerError(f"no SunkCluster has a node group named {group}")
        if len(owners) > 1:
            raise SchedulerError(
                f"the SunkClusters {some(sorted(owners))} all have a group {group}; set sunk.namespace"
            )
        ((key, owner),) = owners.items()
        summary = SunkWrite.GROUP_SCALED(pool=group, count=count, resource=key)
        return Write("requested", summary, partial(self._set_count, owner, group, count))

    async def _set_count(self, cluster: SunkCluster, group: str, count: int) -> None:
        """A merge patch replaces a list whole, so it is made from a fresh read, and applies only to that version."""
        path = f"{_collection(cluster.namespace)}/{cluster.name}"
        for _ in range(_PATCH_ATTEMPTS):
            current = await self._api.get(path)
            groups = (current.get("spec") or {}).get("nodes") or []
            if not any(each.get("name") == group for each in groups):
                raise Outdated(f"SunkCluster {cluster.namespace}/{cluster.name} no longer has a node group {group}")
            scaled = [{**each, "count": count} if each.get("name") == group else each for each in groups]
            patch = {"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}, "spec": {"nodes": scaled}}
            try:
                await self._api.patch(path, patch)
            except ApiError as error:
                if error.code != HTTPStatus.CONFLICT:
                    raise
            else:
                return
        raise Outdated(f"SunkCluster {cluster.namespace}/{cluster.name} keeps changing")

    async def _is_defined(self) -> bool:
        """Only discovery tells: it needs no rights, and a 404 may be a proxy's, or be for one version alone."""
        defined_in = []
        try:
            groups = (await self._api.get("/apis"))["groups"]
            for version in [
                each["version"] for group in groups if group["name"] == _GROUP for each in group["versions"]
            ]:
                resources = (await self._api.get(f"/apis/{_GROUP}/{version}"))["resources"]
                if any(resource["name"] == _PLURAL for resource in resources):
                    defined_in.append(version)
        except (KeyError, TypeError) as error:
            raise SchedulerError(f"the API server's list of APIs is not as expected: {error!r}") from None
        if defined_in and _VERSION not in defined_in:
            raise SchedulerError(f"SunkClusters are defined in {some(defined_in)}, and we can read only {_VERSION}")
        return bool(defined_in)


def _collection(namespace: str | None) -> str:
    return f"/apis/{_GROUP}/{_VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{_PLURAL}"


def parse(raw: Json) -> SunkCluster:
    metadata, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    conditions: list[Json] = status.get("conditions") or []
    subject = f"SunkCluster {metadata['namespace']}/{metadata['name']}"
    ready = next((condition for condition in conditions if condition["type"] == "Ready"), None)

    in_progress = _sentence(
        f"{subject} is in progress", [each for each in conditions if each.get("reason") in _WORKING]
    )
    if ready is None:
        in_progress = in_progress or f"{subject} has not reported whether it is ready"
    elif 0 < ready.get("observedGeneration", 0) < metadata.get("generation", 0):
        in_progress = in_progress or f"{subject} has not yet taken up its latest change"
    return SunkCluster(
        namespace=metadata["namespace"],
        name=metadata["name"],
        version=str(spec["sunkVersion"]) if spec.get("sunkVersion") else None,
        groups=tuple(
            NodeGroup(each["name"], each["instanceType"], int(each["count"]), bool(each.get("controlPlane")))
            for each in spec.get("nodes") or ()
        ),
        ever_ready=any(each and each.get("lastReadyTime") for each in (status, ready))
        or (ready is not None and ready["status"] == "True"),
        in_progress=in_progress,
        trouble=_sentence(f"{subject} is in trouble", [each for each in conditions if _is_trouble(each)]),
    )


def _is_trouble(condition: Json) -> bool:
    reason = condition.get("reason")
    # Failing for a reason that we do not know is not health.
    failing = condition["type"] in ("Ready", "ValidationSucceeded") and condition["status"] != "True"
    return reason in _AILING or (failing and reason not in _WORKING)


def _sentence(opening: str, conditions: list[Json]) -> str | None:
    def clause(condition: Json) -> str:
        why = ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))
        return one_line(f"{condition['type']}={condition['status']} ({why or 'no reason given'})", 300)

    # Ready only sums up the others, which name the cause.
    causes = [condition for condition in conditions if condition["type"] != "Ready"] or conditions
    return f"{opening}: {some(map(clause, causes), 3, '; ')}" if causes else None
