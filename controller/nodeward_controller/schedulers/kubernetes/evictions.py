"""Evicting one pod, and what each reply of the Eviction API means."""

import math
import re
from http import HTTPStatus

from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.schedulers.base import Outdated, SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json


async def evict(api: Api, pod: Workload, grace_period: float | None) -> None:
    namespace, name = pod.name.split("/")
    options: Json = {"preconditions": {"uid": pod.id}}  # never a new pod that has taken its name
    if grace_period is not None:
        options["gracePeriodSeconds"] = math.ceil(grace_period)
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": options,
    }
    try:
        await api.post(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", body)
    except ApiError as error:
        raise interpret(error, pod) from None


def interpret(error: ApiError, pod: Workload) -> SchedulerError:
    # Any proxy can say 404, and a 409 can be about a busy budget.
    about_the_pod = error.details.get("kind", "").lower() in ("pod", "pods", "namespaces")
    if about_the_pod and error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
        return Outdated("it is gone")
    if error.cause("NamespaceTerminating") is not None:
        return Outdated("its namespace is being deleted")
    if cause := error.cause("DisruptionBudget"):
        if found := re.match(r"The disruption budget (\S+) (.*?)\.?$", cause):
            budget = f"{pod.name.partition('/')[0]}/{found[1]}"
            message = f"PodDisruptionBudget {budget} {found[2]}"
            return SchedulerError(message, retry_after=error.retry_after, budgets=(budget,))
        return SchedulerError(cause, retry_after=error.retry_after, budgets=pod.budgets)
    if "more than one PodDisruptionBudget" in error.message:
        names = f" ({', '.join(pod.budgets)})" if pod.budgets else ""
        message = f"it has more than one PodDisruptionBudget{names}, and Kubernetes evicts no such pod"
        return SchedulerError(message, budgets=pod.budgets)
    return error
