"""Asking the API server which of the rights in deploy/rbac.yaml the controller lacks."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from nodeward_controller.schedulers.kubernetes.api import Api

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


RIGHTS = (
    *(Right(verb, "nodes") for verb in ("get", "list", "watch", "patch")),
    Right("patch", "nodes/status"),
    *(Right(verb, "pods") for verb in ("list", "watch")),
    Right("create", "pods/eviction"),
    *(Right(verb, "poddisruptionbudgets", "policy") for verb in ("list", "watch")),
    Right("create", "events", "events.k8s.io", "default"),
)
TO_TELL_OWNERS = (Right("create", "events", "events.k8s.io"),)
"""In every namespace. Nothing else needs it."""


async def missing_rights(api: Api, rights: Sequence[Right] = RIGHTS) -> list[Right]:
    allowed = await asyncio.gather(*(_is_allowed(api, right) for right in rights))
    return [right for right, has_it in zip(rights, allowed, strict=True) if not has_it]


async def _is_allowed(api: Api, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    review = await api.post(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return review.get("status", {}).get("allowed") is True
