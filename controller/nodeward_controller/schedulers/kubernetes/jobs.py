"""A test as one pod on each node, made from the site's manifest. Each result is a pod's termination message."""

import asyncio
import copy
import math
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path

import yaml

from nodeward_common.config import ConfigError, read_text
from nodeward_common.text import one_line
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.jobs import Job, JobPhase, JobStatus
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json

_LABEL = "nodeward/test"
_RESULT = "/dev/termination-log"


class KubernetesJobs:
    needs_open_nodes = False  # a pod that names its node passes the scheduler by, and so the cordon

    def __init__(self, api: Api, manifest: Path, address: Callable[[str], Awaitable[str | None]]) -> None:
        self._api = api
        self._manifest = manifest
        self._address = address

    async def submit(self, job: Job) -> None:
        template, first = await self._template(), await self._address(job.nodes[0]) or job.nodes[0]
        for rank in range(len(job.nodes)):
            await _unless(HTTPStatus.CONFLICT, self._api.post(_path(template), _pod(template, job, rank, first)))

    async def status(self, job: Job) -> JobStatus:
        if not (pods := await self._pods(job)):
            return JobStatus(JobPhase.ABSENT, "Kubernetes does not list its pods")
        by_phase = {pod["status"].get("phase"): pod for pod in pods}
        results = list(filter(None, (_state(pod).get("terminated", {}).get("message") for pod in pods)))
        if len(pods) < len(job.nodes):
            return JobStatus(JobPhase.ENDED, "one of its pods was deleted", lingers=True)
        # The others would wait for a rank that has failed until their time is up.
        if (failed := by_phase.get("Failed")) or by_phase.keys() == {"Succeeded"}:
            whole = failed and _state(failed).get("terminated", {}).get("message")
            detail = _describe(failed or pods[0])
            return JobStatus(JobPhase.ENDED, detail, results if whole or len(results) == len(pods) else [], True)
        if pending := by_phase.get("Pending"):
            return JobStatus(JobPhase.PENDING, _describe(pending), lingers=True)
        return JobStatus(JobPhase.RUNNING, "its pods are running", lingers=True)

    async def cancel(self, job: Job) -> None:
        for pod in await self._pods(job):
            await _unless(HTTPStatus.NOT_FOUND, self._api.delete(f"{_path(pod)}/{pod['metadata']['name']}", {}))

    async def _pods(self, job: Job) -> list[Json]:
        reply = await self._api.get("/api/v1/pods", {"labelSelector": f"{_LABEL}={job.name}"})
        return list(reply.get("items") or ())

    async def _template(self) -> Json:
        try:
            manifest = yaml.safe_load(await asyncio.to_thread(read_text, self._manifest))
        except ConfigError as error:
            raise SchedulerError(str(error)) from None
        except yaml.YAMLError:
            raise SchedulerError(f"{self._manifest} is not valid YAML") from None
        match manifest:
            case {"kind": "Pod", "spec": {"containers": [dict()]}}:
                return dict(manifest)
        raise SchedulerError(f"{self._manifest} must be the manifest of a Pod with one container")


def _pod(template: Json, job: Job, rank: int, first_address: str) -> Json:
    pod = copy.deepcopy(template)
    metadata = pod.get("metadata") or {}
    labels = (metadata.get("labels") or {}) | {_LABEL: job.name}
    pod["metadata"] = metadata | {"name": f"{job.name}-{rank}", "labels": labels}
    limit = math.ceil(job.time_limit)
    pod["spec"] |= {"nodeName": job.nodes[rank], "restartPolicy": "Never", "activeDeadlineSeconds": limit}
    ranks = {"NODE_RANK": str(rank), "NNODES": str(len(job.nodes)), "MASTER_ADDR": first_address}
    (container,) = pod["spec"]["containers"]
    container |= {
        "command": [*job.config.agent, job.test, "--result", _RESULT],
        "args": [],
        "env": [*(container.get("env") or ()), *({"name": name, "value": value} for name, value in ranks.items())],
        "terminationMessagePath": _RESULT,
    }
    return pod


def _path(pod: Json) -> str:
    return f"/api/v1/namespaces/{(pod.get('metadata') or {}).get('namespace', 'default')}/pods"


def _state(pod: Json) -> Json:
    """Of its one container."""
    return next((each.get("state") or {} for each in pod["status"].get("containerStatuses") or ()), {})


def _describe(pod: Json) -> str:
    status = pod["status"]
    why = status.get("reason") or next((each.get("reason") for each in _state(pod).values()), None)
    return one_line(f"the pod on {pod['spec']['nodeName']} is {status.get('phase')}" + (f" ({why})" if why else ""))


async def _unless(harmless: HTTPStatus, call: Awaitable[object]) -> None:
    try:
        await call
    except ApiError as error:
        if error.code != harmless:
            raise
